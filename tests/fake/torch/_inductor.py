print("Inductor is imported, and reads its settings")

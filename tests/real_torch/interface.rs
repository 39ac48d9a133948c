//! The Python interface, in a script and in a real Jupyter kernel. The latter needs `ipykernel` and `nbclient`.

use crate::python;
use crate::recording::desk_with_card;

const JOB: &str = "import torch
from torch import nn
model = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(8)]).cuda()
optimizer = torch.optim.AdamW(model.parameters())
def train(batch):
    for _ in range(3):
        model(torch.randn(batch, 512, device='cuda')).sum().backward()
        optimizer.step(); optimizer.zero_grad()
";

/// What each cell shows. They come after two that load the extension and make the job, so the first is `In[3]`.
fn notebook(cells: &[&str]) -> Vec<String> {
    let desk = desk_with_card(600);
    let opening = ["%load_ext vramscope\nimport sys; assert 'torch' not in sys.modules", JOB];
    desk.write("cells.txt", [&opening, cells].concat().join("\n# %%\n"));
    let shown: Vec<String> =
        serde_json::from_value(desk.python(&python(), "run_notebook.py cells.txt").json()).unwrap();
    assert_eq!(shown[..2], ["", ""]);
    shown[2..].to_vec()
}

#[track_caller]
fn has(shown: &str, parts: &[&str]) {
    let unwrapped = |text: &str| text.replace('\n', " ");
    assert!(parts.iter().all(|part| unwrapped(shown).contains(&unwrapped(part))), "{shown}");
}

with_pytorch! {
    fn a_blocks_peak_is_the_one_that_pytorch_counts() {
        let desk = desk_with_card(600);
        desk.write("job.py", format!("import vramscope
{JOB}
for batch, has_outer in (4096, False), (512, False), (2048, True), (256, True):
    if has_outer: vramscope.start()
    torch.cuda.reset_peak_memory_stats()
    with vramscope.record('run.pickle'): train(batch)
    print(vramscope.explain('run.pickle').peak.requested - torch.cuda.memory_stats()['requested_bytes.all.peak'])
try:
    with vramscope.record('oom.pickle'): train(30_000)
except torch.cuda.OutOfMemoryError: print(vramscope.explain('oom.pickle').ooms[-1].causes[0].kind)"));
        assert_eq!(desk.python(&python(), "job.py").succeeded().out, "0\n0\n0\n0\nactivations\n");
    }

    fn a_recording_inside_compiled_code_ends() {
        let desk = desk_with_card(600);
        desk.write("job.py", "import torch, vramscope
step = vramscope.record('a.pickle')(lambda: torch.ones(1 << 20, device='cuda') * 2)
torch.compile(step, backend='aot_eager')()
print(vramscope.explain('a.pickle').peak.requested >> 20 >= 4)");
        assert_eq!(desk.python(&python(), "job.py").succeeded().out, "True\n");
    }

    fn a_failed_cell_gets_its_verdict_and_the_way_to_release_it_works() {
        let release = "import gc, sys
    sys.last_traceback = sys.last_value = sys.last_exc = None
    get_ipython().InteractiveTB.tb = get_ipython().last_execution_result = None
    gc.collect()";
        let shown = notebook(&[
            "train(8); before = torch.cuda.memory_allocated()",
            "train(30_000)",
            "pass",
            "pass",
            "train(8000)",
            &(release.replace("    ", "") + ";"),
            "assert torch.cuda.memory_allocated() == before; train(8000)",
            "import vramscope; vramscope.explain()",
        ]);
        assert!(shown[1].starts_with("OutOfMemoryError\n\nvramscope: Out of memory in training"), "{}", shown[1]);
        has(&shown[1], &["the activations do not fit", "from In[2]:7", "Held by", release]);
        has(&shown[2], &["In[4] ran out of memory, and still holds", release]);
        has(&shown[4], &["an earlier exception's traceback", "InteractiveTB.tb", "run the cell again"]);
        assert_eq!([&shown[0], &shown[3], &shown[5], &shown[6]], [""; 4]);
        has(&shown[7], &["<iframe", "Held at the end by"]);
    }

    fn the_variable_of_a_failed_cell_is_the_cause_of_the_next_failure() {
        let step = "out = model(torch.randn(10_000, 512, device='cuda'))";
        let shown = notebook(&[
            &format!("{step}\ntorch.empty(1 << 30, device='cuda')"),
            "train(10_000)",
            "del out\nimport gc; sys.last_traceback = sys.last_value = sys.last_exc = None
get_ipython().InteractiveTB.tb = get_ipython().last_execution_result = None; gc.collect();",
            "train(10_000)",
        ]);
        has(&shown[1], &["what an attempt that failed had made", "`del out` before you try again"]);
        assert_eq!(shown[3], "");
    }

    fn a_cell_is_told_of_variables_and_outputs() {
        let shown = notebook(&[
            "train(8); kept = []\nwhile True: kept.append(torch.empty(8 << 20, device='cuda'))",
            "pass",
            "del kept; torch.cuda.empty_cache()",
            "with torch.no_grad(): y = model(torch.randn(60_000, 512, device='cuda'))\ny",
            "train(14_000)",
            "try: torch.empty(1 << 40, device='cuda')\nexcept RuntimeError: pass\nallocate_seats",
            "open('big.py', 'w').write('import torch; torch.empty(1 << 40, device=\"cuda\")')\n%run big.py",
        ]);
        has(&shown[1], &["In[3] ran out of memory, and its tensors are still on the GPU, in `kept`"]);
        assert_eq!(shown[2], "");
        has(&shown[4], &["`y` holds", "`del y` and clear the notebook's outputs"]);
        assert!(!shown[5].contains("Out of memory"), "{}", shown[5]);
        has(&shown[6], &["vramscope: Out of memory", "the request is too large"]);
    }
}

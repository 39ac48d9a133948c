//! The Python package's own interface, on the fake PyTorch in `fake/torch`.
#![cfg(unix)]

mod common;

use common::{Desk, Output, desk_with_python, in_project};

fn run(desk: &Desk, program: &str) -> Output {
    desk.write("job.py", format!("import os, sys, vramscope\nMIB = 1 << 20\n{program}"));
    desk.python("python3", "job.py")
}

fn printed(program: &str) -> String {
    run(&desk_with_python(), program).succeeded().out
}

#[test]
fn nothing_imports_pytorch_or_starts_cuda() {
    let program = "
vramscope.start()
with vramscope.record('a.pickle'): pass
print(vramscope.explain().ooms, 'torch' in sys.modules, dir(vramscope))
import torch
with vramscope.record('a.pickle'): pass
print(vramscope.explain().ooms, torch.cuda.is_initialized(), torch.cuda.asked)";
    assert_eq!(printed(program), "[] False ['Error', 'Report', 'explain', 'record', 'start']\n[] False []\n");
}

#[test]
fn an_oom_passes_through_the_block_and_is_saved() {
    let desk = desk_with_python();
    let program = "
with vramscope.record('oom.pickle'):
    import torch
    kept = torch.empty(1)
    torch.empty(4 * MIB)";
    let output = run(&desk, program).exited(1);
    assert!(output.err.contains("which has an OOM") && output.err.ends_with("MemoryError: CUDA out of memory\n"));
    let program = "oom = vramscope.explain('oom.pickle').ooms[-1]; print(oom.request, oom.held_by[0].path)";
    assert_eq!(run(&desk, program).succeeded().out, "4194304 kept\n");
}

#[test]
fn each_block_has_its_own_peak_whatever_else_records() {
    let program = "
import torch
def use(*sizes):
    for tensor in [torch.empty(size * MIB) for size in sizes]: torch.free(tensor)
use(2, 2)
with vramscope.record('a.pickle'): use(3)
with vramscope.record('b.pickle'):
    use(2)
    torch.cuda.reset_accumulated_memory_stats()
    use(1)
print([(report.peak.requested // MIB, report.devices[0].events) for report in map(vramscope.explain, ['a.pickle', 'b.pickle'])])";
    let own_history = "import torch; torch.cuda.memory._record_memory_history()";
    for opening in ["", "vramscope.start()", "vramscope.start('all.pickle')", own_history] {
        assert_eq!(printed(&format!("{opening}{program}")), "[(3, 5), (2, 10)]\n", "{opening}");
    }
    let desk = desk_with_python();
    run(&desk, program);
    for flags in ["", "--live"] {
        let output = desk.run(&format!("record -o all.pickle {flags} -- python3 job.py")).succeeded();
        assert_eq!(output.out, "[(3, 5), (2, 10)]\n", "{}", output.err);
        assert_eq!(desk.explained("all.pickle")["devices"][0]["events"], 25);
    }
}

#[test]
fn a_block_leaves_the_history_as_the_program_had_it() {
    let program = "
import torch
is_on, turn_on = torch._C._cuda_isHistoryEnabled, torch.cuda.memory._record_memory_history
with vramscope.record('a.pickle'): torch.free(torch.empty(1))
print(is_on())
with vramscope.record('a.pickle'): turn_on()
print(is_on())
with vramscope.record('a.pickle'): pass
print(is_on())
with vramscope.record('a.pickle'): turn_on(None)
print(is_on())";
    assert_eq!(printed(program), "False\nTrue\nTrue\nFalse\n");
}

#[test]
fn a_block_keeps_nothing_of_the_error_that_ends_it() {
    let program = "
import gc, torch, weakref
gc.disable()
def train():
    global alive
    tensor = torch.empty(1)
    alive = weakref.ref(tensor)
    torch.empty(4 * MIB)
try:
    with vramscope.record('a.pickle'): train()
except MemoryError:
    pass
print(alive())";
    assert_eq!(printed(program), "None\n");
}

#[test]
fn a_budget_does_not_pass_on_a_part_of_the_run() {
    let program = "
import torch
def peak(*file):
    try: return vramscope.explain(*file).peak.requested // MIB
    except vramscope.Error as error: return 'unknown' if 'is unknown' in str(error) else 'none'
print(peak())
for first in 2, 4:
    with vramscope.record('a.pickle', max_events=10):
        for size in first, 2, 2, 2:
            torch.free(torch.empty(size * MIB))
            torch.cuda.reset_peak_memory_stats()
    print(peak('a.pickle'))
kept = torch.empty(1)
print(peak())";
    assert_eq!(printed(program), "none\n2\nunknown\nunknown\n");
}

#[test]
fn an_earlier_file_is_never_taken_for_this_blocks() {
    let program = "
import torch
def outcome():
    try: return vramscope.explain('a.pickle').peak.requested // MIB
    except vramscope.Error as error: return error
with vramscope.record('a.pickle'):
    torch.free(torch.empty(3 * MIB))
os.utime('a.pickle', (0, __import__('time').time() + 30))
with vramscope.record('a.pickle'):
    print(outcome())
    torch.free(torch.empty(2 * MIB))
print(outcome(), sorted(name for name in os.listdir() if 'pickle' in name))
def full(*_): raise OSError('disk full')
os.fsync = full
with vramscope.record('a.pickle'): pass
print(outcome())";
    let expected = "a.pickle has not been saved: its recording has not ended; `explain()` needs no file\n\
                    2 ['a.pickle']\na.pickle has not been saved: OSError: disk full\n";
    assert_eq!(printed(program), expected);
}

#[test]
fn a_rank_reads_its_own_file() {
    let desk = desk_with_python().with("RANK", "1").with("WORLD_SIZE", "2");
    let program = "import torch
with vramscope.record('a.pickle'): torch.empty(1)
print(os.path.basename(vramscope.explain('a.pickle').file))";
    assert_eq!(run(&desk, program).succeeded().out, "a.rank1.pickle\n");
}

#[test]
fn a_file_that_cannot_be_saved_is_refused_before_the_block_runs() {
    let desk = desk_with_python();
    desk.write("model.pt", "weights");
    for (arguments, error) in [
        ("'model.pt'", "FileExistsError"),
        ("'no/such/a.pickle'", "FileNotFoundError"),
        ("'a.pickle', max_events=0", "ValueError"),
    ] {
        let output = run(&desk, &format!("with vramscope.record({arguments}): print('ran')")).refused(error);
        assert_eq!(output.out, "");
    }
    assert_eq!(desk.read("model.pt"), "weights");
    run(&desk, "vramscope.explain('-no such file')").refused("Error: -no such file");
}

#[test]
fn start_saves_its_file_at_exit_and_leaves_no_other() {
    let desk = desk_with_python();
    std::fs::create_dir(desk.path("tmp")).unwrap();
    let temporary = desk.path("tmp").display().to_string();
    let desk = desk.with("TMPDIR", &temporary);
    let program = "import torch
vramscope.start('run.pickle'); vramscope.start('run.pickle')
kept = torch.empty(1)
print([vramscope.explain().peak.held_by[0].path for _ in range(10)][-1], len(os.listdir('tmp/' + os.listdir('tmp')[0])))";
    assert_eq!(run(&desk, program).succeeded().out, "kept 8\n");
    assert_eq!(desk.explained("run.pickle")["devices"][0]["events"], 2);
    assert_eq!(desk.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn the_types_are_those_of_the_json() {
    let desk = desk_with_python();
    desk.write("job.log", "RuntimeError: CUDA error: out of memory");
    let failed = in_project("tests/data/causes/mock-kept_graph.pickle.gz");
    let program = format!(
        "
from vramscope import report
seen = set()
def check(fields):
    for key, kind in type(fields).__annotations__.items():
        value = getattr(fields, key)
        items = value if kind.startswith('list[') else [value]
        names = kind.replace('list[', '').replace(']', '').replace('None', 'NoneType').split(' | ')
        assert all(type(each).__name__ in names for each in items), (key, value)
        seen.update((type(fields), key) for each in items if each is not None)
        for each in items:
            if isinstance(each, report.Fields): check(each)
import torch
vramscope.start()
kept = torch.empty(1)
for file in {failed:?}, None, 'mock-oom', 'job.log':
    for device in vramscope.explain(file).devices: check(device)
print([(kind, key) for kind in report.Fields.__subclasses__() for key in kind.__annotations__ if (kind, key) not in seen])"
    );
    assert_eq!(run(&desk, &program).succeeded().out, "[]\n");
}

#[test]
fn a_report_is_the_commands_text_json_and_page() {
    let desk = desk_with_python();
    let program = "import json
report = vramscope.explain('mock-oom')
print(json.dumps([report.json, str(report), report._repr_html_()]))";
    let forms = run(&desk, program).json();
    assert_eq!(forms[0], desk.explained("mock-oom"));
    assert_eq!(forms[1], desk.run("explain mock-oom").out.trim_end());
    let page = forms[2].as_str().unwrap();
    assert!(page.starts_with("<iframe ") && page.contains("&lt;svg") && page.matches('<').count() == 2, "{page}");
}

#[test]
fn the_binary_carries_every_module() {
    let desk = desk_with_python();
    let program = "import pathlib
print(sorted(str(path.relative_to(vramscope.__path__[0])) for path in pathlib.Path(vramscope.__path__[0]).rglob('*.py')))";
    let in_source = run(&desk, program).succeeded().out;
    assert_eq!(desk.run("record -o a.pickle -- python3 job.py").out, in_source);
}

#[test]
fn a_budget_does_not_pass_on_a_file_that_ends_early_or_has_no_events() {
    let program = "
import torch
def peak(file):
    try: return vramscope.explain(file).peak.requested // MIB
    except vramscope.Error: return 'unknown'
def fail():
    try: torch.empty(8 * MIB)
    except MemoryError: pass
with vramscope.record('a.pickle', max_events=10):
    fail()
    print(peak('a.pickle'))
    for size in 2, 2, 2, 4: torch.free(torch.empty(size * MIB))
print(peak('a.pickle'), peak('a.exit.pickle'))
kept = torch.empty(1)
with vramscope.record('b.pickle'): pass
with vramscope.record('c.pickle'): fail()
print(peak('b.pickle'), peak('c.pickle'))";
    assert_eq!(printed(program), "unknown\nunknown 4\nunknown 2\n");
}

#[test]
fn a_decorated_function_is_recorded_or_refused() {
    let program = "
import torch
@vramscope.record('a.pickle')
def use(size): torch.free(torch.empty(size * MIB)); return size
print(use(3), vramscope.explain('a.pickle').peak.requested // MIB)
def generator(): yield
for misuse in lambda: vramscope.record(use), lambda: vramscope.record('a.pickle')(generator):
    try: misuse()
    except TypeError: print('refused')";
    assert_eq!(printed(program), "3 3\nrefused\nrefused\n");
}

#[test]
fn a_process_that_uses_no_gpu_leaves_no_stale_file_and_no_hook() {
    let desk = desk_with_python();
    run(&desk, "import torch; vramscope.start('a.pickle'); torch.empty(1)").succeeded();
    assert_eq!(desk.explained("a.pickle")["devices"][0]["events"], 2);
    let program = "finders = len(sys.meta_path)
with vramscope.record('b.pickle'): pass
assert len(sys.meta_path) == finders
vramscope.start('a.pickle')";
    run(&desk, program).succeeded();
    assert_eq!(desk.explained("a.pickle")["devices"], serde_json::json!([]));
}

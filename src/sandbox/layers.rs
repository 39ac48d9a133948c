//! The upper layers of the overlays, which take a program's writes.
//!
//! A store has a numbered folder for each overlay, with `upper`, `work`, and a link `lower` to the folder that is covered.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode, OFlags, access, getxattr};
use rustix::mount::{MountFlags, mount};
use rustix::process::getegid;

/// How many folders are looked at, for those that the kernel could not copy.
const MAX_SEARCHED: usize = 2000;

/// A path to an open folder. It holds even once the folder is covered, and has nothing that an option would need escaped.
pub fn through(folder: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

pub struct LayerStore {
    folder: File,
    count: usize,
}

impl LayerStore {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { folder: File::open(path)?, count: 0 })
    }

    pub fn mount_over(&mut self, folder: &Path, named_folders: &BTreeSet<PathBuf>) -> io::Result<()> {
        self.count += 1;
        let layer = through(&self.folder).join(self.count.to_string());
        let (upper, work) = (layer.join("upper"), layer.join("work"));
        fs::create_dir_all(&work)?;
        symlink(folder, layer.join("lower"))?;
        // In a namespace of users, the kernel cannot copy up a folder of another user or group, such as a project's. So
        // the folders that the program is likely to write below are there from the start.
        copy_folder(folder, &upper)?;
        for named in named_folders.iter().filter(|named| named.starts_with(folder)) {
            let mut originals: Vec<PathBuf> = named.ancestors().map(Path::to_owned).collect();
            originals.extend(shared_folders(named));
            for original in &originals {
                if let Ok(inside) = original.strip_prefix(folder) {
                    match copy_folder(original, &upper.join(inside)) {
                        // Another process has just removed it, as happens in `/tmp`.
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        copied => copied?,
                    }
                }
            }
        }
        let lower = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let [lower, upper, work] = [&through(&lower), &upper, &work].map(|path| path.display().to_string());
        let options = CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr"))?;
        Ok(mount("overlay", folder, "overlay", MountFlags::empty(), &*options)?)
    }
}

/// Those below `top` that we may write to, and that have another group than ours. The nearest come first.
fn shared_folders(top: &Path) -> Vec<PathBuf> {
    let is_shared = |path: &PathBuf| {
        let has_other_group = |folder: Metadata| folder.is_dir() && folder.gid() != getegid().as_raw();
        path.symlink_metadata().is_ok_and(has_other_group) && access(path, Access::WRITE_OK).is_ok()
    };
    let mut found = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = found.get(next).filter(|_| found.len() < MAX_SEARCHED) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_SEARCHED);
        found.extend(entries.map(|entry| entry.path()).filter(is_shared));
        next += 1;
    }
    found
}

/// Without what is in it.
fn copy_folder(original: &Path, copy: &Path) -> io::Result<()> {
    let original = original.metadata()?;
    fs::create_dir_all(copy)?;
    // Only root can.
    _ = chown(copy, Some(original.uid()), Some(original.gid()));
    fs::set_permissions(copy, Permissions::from_mode(original.mode() | 0o700))
}

/// By the paths that the program knew them by.
pub fn written(store: &Path) -> Vec<PathBuf> {
    make_removable(store);
    let mut written = Vec::new();
    for layer in fs::read_dir(store).into_iter().flatten().flatten() {
        if let Ok(lower) = fs::read_link(layer.path().join("lower")) {
            list(&layer.path().join("upper"), &lower, &mut written);
        }
    }
    written
}

/// A deleted file is there too, as a device that stands for it.
fn list(upper: &Path, real: &Path, written: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(upper).into_iter().flatten().flatten() {
        let (path, real) = (entry.path(), real.join(entry.file_name()));
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_by_product(&name, &real) {
            continue;
        }
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            written.push(real);
            continue;
        }
        let is_empty = fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
        let is_made_anew = getxattr(&path, "user.overlay.opaque", &mut [0; 1]).is_ok();
        let is_change = if real.is_dir() { is_made_anew } else { is_empty && name != "__pycache__" };
        if is_change {
            written.push(real.clone());
        }
        list(&path, &real, written);
    }
}

/// Bytecode, and what Python and PyTorch would have cleared away had the program not been stopped.
fn is_by_product(name: &str, real: &Path) -> bool {
    let is_shared_memory =
        real.starts_with(super::SHARED_MEMORY) && (name.starts_with("torch_") || name.starts_with("sem."));
    let is_bytecode = name.contains(".pyc")
        && (name.contains(".cpython-") || real.parent().is_some_and(|folder| folder.ends_with("__pycache__")));
    let is_temporary =
        name.starts_with("pymp-") || name.starts_with("torchelastic_") || name.starts_with("_remote_module_");
    is_bytecode || is_temporary || is_shared_memory
}

/// The kernel leaves folders that nobody may enter, and so may the program.
pub fn make_removable(folder: &Path) {
    _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            make_removable(&entry.path());
        }
    }
}

//! A kernel's modules, and the order in which to load some.
//!
//! An unpacked package has no `modules.dep`, so each module is asked what it depends on.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use proxenos_proto::{Because, Reason, Result};

use crate::compression::Compression;
use crate::elf::Elf;
use crate::unavailable;

const ENDINGS: [&str; 4] = [".ko", ".ko.gz", ".ko.xz", ".ko.zst"];

/// A directory such as `/lib/modules/VERSION`.
pub struct Tree<'a> {
    directory: &'a Path,
    version: &'a str,
    built_in: HashSet<String>,
    files: BTreeMap<String, PathBuf>,
}

pub struct Module {
    pub name: String,
    /// Unpacked, since not every kernel can do that itself.
    pub bytes: Vec<u8>,
    depends: Vec<String>,
}

impl<'a> Tree<'a> {
    pub fn open(directory: &'a Path, version: &'a str) -> Result<Tree<'a>> {
        let mut tree = Tree { directory, version, built_in: HashSet::new(), files: BTreeMap::new() };
        let listed = tree.list(directory).and_then(|()| tree.list_built_in());
        listed.because(Reason::FileUnreadable, format_args!("cannot read {}", directory.display())).map_err(
            |error| error.hint(format!("Give `--modules` a directory such as /lib/modules/{version}.")),
        )?;
        Ok(tree)
    }

    /// Those of `names` that are not built in, each after all that it depends on.
    pub fn in_load_order(&self, names: &[&str]) -> Result<Vec<Module>> {
        let (mut seen, mut order) = (HashSet::new(), Vec::new());
        names.iter().try_for_each(|name| self.visit(name, &mut seen, &mut order))?;
        // Where no module has vouched for the list of what is built in, any other can.
        if let (true, Some(name)) = (order.is_empty(), self.files.keys().next()) {
            self.read(name)?;
        }
        Ok(order)
    }

    fn visit(&self, name: &str, seen: &mut HashSet<String>, order: &mut Vec<Module>) -> Result<()> {
        if !self.built_in.contains(name) && seen.insert(name.into()) {
            let module = self.read(name)?;
            module.depends.iter().try_for_each(|name| self.visit(name, seen, order))?;
            order.push(module);
        }
        Ok(())
    }

    fn read(&self, name: &str) -> Result<Module> {
        let (directory, version) = (self.directory.display(), self.version);
        let path = self.files.get(name).ok_or_else(|| {
            unavailable(
                format!("the module {name} is not in {directory}, nor listed there as built in"),
                format!(
                    "Install the rest of the kernel's modules (Ubuntu: linux-modules-extra-{version}; \
                     Fedora: kernel-modules), or give `--kernel` another kernel."
                ),
            )
        })?;
        let file = path.display().to_string();
        let mut bytes = fs::read(path).because(Reason::FileUnreadable, format_args!("cannot read {file}"))?;
        if let Some(compression) = Compression::of(&bytes) {
            bytes = compression.unpack(&bytes, &file)?;
        }
        let info = Elf::new(&bytes).and_then(|elf| elf.section(c".modinfo")).unwrap_or_default();
        let info = String::from_utf8_lossy(info);
        let field = |key: &str| info.split('\0').find_map(|field| field.strip_prefix(key));
        let built_for = field("vermagic=").and_then(|magic| magic.split(' ').next()).ok_or_else(|| {
            let message = format!("{file} is not a kernel module for x86-64");
            unavailable(message, "Install the kernel's package again.")
        })?;
        if built_for != version {
            let message = format!("{file} is for Linux {built_for}, and the kernel is {version}");
            return Err(unavailable(message, format!("Give `--modules` the modules of {version}.")));
        }
        let depends = field("depends=").unwrap_or_default().split_terminator(',').map(canonical).collect();
        Ok(Module { name: name.into(), bytes, depends })
    }

    /// Follows no link to a directory: `build` and `source` lead to the kernel's sources.
    fn list(&mut self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                self.list(&entry.path())?;
            } else if let Some(name) = entry.file_name().to_str().and_then(module_name) {
                self.files.insert(name, entry.path());
            }
        }
        Ok(())
    }

    fn list_built_in(&mut self) -> io::Result<()> {
        match fs::read_to_string(self.directory.join("modules.builtin")) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            list => self.built_in = list?.lines().filter_map(module_name).collect(),
        }
        Ok(())
    }
}

fn module_name(path: &str) -> Option<String> {
    let file = path.rsplit('/').next()?;
    ENDINGS.iter().find_map(|ending| file.strip_suffix(ending)).map(canonical)
}

/// To the kernel, `-` and `_` are the same.
fn canonical(name: &str) -> String {
    name.replace('-', "_")
}

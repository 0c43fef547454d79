//! An export file while it is written.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pawl::ops::DeadLetter;
use tempfile::NamedTempFile;

use crate::output;

/// An export may be the only copy of what is discarded next, so it is synced, and replaces no other.
pub(super) struct Draft<'a> {
    path: &'a Path,
    directory: &'a Path,
    file: BufWriter<NamedTempFile>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(path: &'a Path) -> Result<Self> {
        ensure!(!path.exists(), "{} exists already; choose another name", path.display());
        let directory = Self::directory_of(path);
        let file = NamedTempFile::new_in(directory).with_context(|| cannot_write(path))?;
        Ok(Self { path, directory, file: BufWriter::new(file) })
    }

    pub(super) fn directory_of(path: &Path) -> &Path {
        path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
    }

    pub(super) fn push(&mut self, letter: &DeadLetter) -> Result<()> {
        writeln!(self.file, "{}", output::to_json(letter)?).with_context(|| cannot_write(self.path))
    }

    pub(super) fn finish(self) -> Result<()> {
        let finish = || -> std::io::Result<()> {
            let file = self.file.into_inner()?;
            file.as_file().sync_all()?;
            file.persist_noclobber(self.path)?;
            std::fs::File::open(self.directory)?.sync_all()
        };
        finish().with_context(|| cannot_write(self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

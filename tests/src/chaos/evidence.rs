//! What is left of a chaos run.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The scenario's directory. It is removed only if the run has passed, so it stays after a panic too.
pub(super) struct Evidence {
    pub(super) directory: PathBuf,
    pub(super) copy_logs_to: Option<PathBuf>,
    pub(super) passed: bool,
}

impl Evidence {
    fn copy_logs(&self, target: &Path) -> io::Result<()> {
        for file in fs::read_dir(&self.directory)? {
            let file = file?;
            if file.path().extension().is_some_and(|extension| extension == "log") {
                fs::copy(file.path(), target.join(file.file_name()))?;
            }
        }
        Ok(())
    }
}

impl Drop for Evidence {
    fn drop(&mut self) {
        if let Some(target) = &self.copy_logs_to
            && let Err(error) = self.copy_logs(target)
        {
            eprintln!("cannot save the logs in {}: {error}", target.display());
        }
        if !self.passed {
            eprintln!("the workers' logs and stores, and the journal, are in {}", self.directory.display());
        } else if let Err(error) = fs::remove_dir_all(&self.directory) {
            eprintln!("cannot remove {}: {error}", self.directory.display());
        }
    }
}

//! Looks into a store's files.

use std::fs;
use std::path::Path;

/// Whether these bytes are anywhere in a file, or in any file below a directory.
pub fn any_file_holds(path: &Path, bytes: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(files) => files.flatten().any(|file| any_file_holds(&file.path(), bytes)),
        Err(_) => fs::read(path).is_ok_and(|found| found.windows(bytes.len()).any(|part| part == bytes)),
    }
}

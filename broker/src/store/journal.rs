//! The one file that holds everything but records, as a list of changes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use serde::{Deserialize, Serialize};

use super::{Commit, TopicId};
use crate::error::{At, Error, Result};
use crate::line;
use crate::log::{Marks, Place};
use crate::settings::Settings;

/// The journal is rewritten when it has grown by this much and has also doubled.
const REWRITE_AFTER_BYTES: u64 = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    Cluster {
        id: String,
    },
    /// Producer ids below this may be in use.
    ProducerIds {
        below: i64,
    },
    /// Creates a topic, grows it or changes its settings.
    Topic {
        name: String,
        id: TopicId,
        partitions: usize,
        settings: Settings,
    },
    DeleteTopic {
        name: String,
        id: TopicId,
    },
    Marks {
        topic: String,
        partition: i32,
        marks: Marks,
    },
    Commit(Commit),
    DeleteCommit {
        group: String,
        topic: String,
        partition: i32,
    },
    DeleteGroup {
        group: String,
    },
}

pub(super) struct Journal {
    file: Place,
    size: u64,
    rewritten_size: u64,
}

impl Journal {
    /// The changes in a file, without a last line that a crash tore.
    pub(super) fn read(Place { path, .. }: &Place) -> Result<Vec<Change>> {
        let text = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => text.at(path)?,
        };
        // An operator may have mended the file in an editor, which adds a BOM or blank lines.
        let lines =
            text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).split_inclusive(|&byte| byte == b'\n');
        let mut changes = Vec::new();
        for (line, number) in lines.zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
            match line::decode(line) {
                Some(change) => changes.push(change),
                // The first line is never torn, since it comes with the file.
                None if number > 1 && !line.ends_with(b"\n") => {}
                None => {
                    let mend = "restore the file from a backup, or delete that line to go on without it";
                    return Err(Error::unreadable(path, format!("line {number} is damaged; {mend}")));
                }
            }
        }
        Ok(changes)
    }

    /// Replaces the file, in one step that a crash cannot split.
    pub(super) fn write(file: Place, changes: impl Iterator<Item = Change>) -> Result<Self> {
        let scratch = file.path.with_extension("tmp");
        let mut writer = BufWriter::new(File::create(&scratch).at(&scratch)?);
        let mut size = 0;
        for line in changes.map(|change| line::encode(&change)) {
            writer.write_all(&line).at(&scratch)?;
            size += line.len() as u64;
        }
        writer.flush().at(&scratch)?;
        file.disk.sync_file(&scratch)?;
        file.disk.rename(&scratch, &file.path)?;
        Ok(Self { file, size, rewritten_size: size })
    }

    pub(super) fn append(&mut self, change: &Change) -> Result<()> {
        let line = line::encode(change);
        self.file.disk.append(&self.file.path, self.size, &line)?;
        self.size += line.len() as u64;
        Ok(())
    }

    /// The file, if it is time to rewrite it.
    pub(super) fn overgrown(&self) -> Option<Place> {
        let growth = self.size - self.rewritten_size;
        (growth > self.rewritten_size.max(REWRITE_AFTER_BYTES)).then(|| self.file.clone())
    }
}

//! What the fuzz targets and the property tests feed with bytes. A panic here is a fault.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::dead_letters::copy::CopyRecord;
use crate::engine::{CompletionMap, Tracker};
use crate::model::Commit;

/// Takes an offset of eight bytes, and then a commit's metadata.
pub fn completion_map(input: &[u8]) {
    let Some((offset, body)) = input.split_first_chunk() else { return };
    // The checksum would hide everything behind it from a fuzzer, so the input is also tried with a right one.
    let checksum = crc32c::crc32c(input).to_be_bytes();
    let sealed = format!("pawl1:{}", BASE64.encode([body, &checksum].concat()));
    let offset = i64::from_be_bytes(*offset);
    for metadata in [String::from_utf8_lossy(body).into(), sealed] {
        // The client reports a negative offset as no commit.
        let Some(map) = CompletionMap::decode(&metadata, offset).filter(|_| offset >= 0) else { continue };
        let tracker = Tracker::resume(Some(&Commit { offset, leader_epoch: -1, metadata }), map.log);
        let next = tracker.commit(map.cluster, 1 << 30).expect("the tracker has an offset");
        let carried = CompletionMap::decode(&next.metadata, offset).expect("a tracker's own map decodes");
        assert_eq!(carried.cluster, map.cluster);
        assert!(carried.finished.iter().eq(map.finished.iter().filter(|range| !range.is_empty())));
    }
}

/// Takes a key of the topic copy and, after a line feed, its value. An entry's value holds the same state and
/// body that the store keeps.
pub fn copy_record(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let (key, value) = (parts.next().unwrap_or_default(), parts.next());
    let Ok(Some(record)) = CopyRecord::decode(key, value) else { return };
    let again = CopyRecord::decode(record.key().as_bytes(), record.value().as_deref());
    assert_eq!(again.ok().flatten().as_ref(), Some(&record));
    if let CopyRecord::Entry { id, entry: Some(entry), .. } = record {
        let (state, body) = entry.state.zip(entry.body).expect("an entry is whole");
        let replayed = body.to_record(&id, &state);
        assert_eq!((replayed.id(), replayed.headers().count()), (id, body.headers.len()));
    }
}

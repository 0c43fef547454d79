//! The storage against a model: as it is used, after a kill, with its files damaged, and once it has been scrubbed.

use fastrand::Rng;
use tempfile::TempDir;

use super::*;
use crate::dead_letters::disk::{AUDIT_LIMITS, Checkpoint, copy_directory};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

const LIMITS: AuditLimits = AuditLimits { stall_seconds: 5, ..AUDIT_LIMITS };
const MIB: usize = 1 << 20;

#[test]
fn reads_see_every_write_as_blocks_split_and_merge() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(1));
    for round in 0..600 {
        // The rows grow in number and dwindle by turns.
        let removals_in_10 = if round / 100 % 2 == 0 { 2 } else { 9 };
        for _ in 0..40 {
            let value = (rng.u8(..10) >= removals_in_10).then(|| vec![rng.u8(..); rng.usize(..300)]);
            rig.put(key(Table::States, rng.u32(..2000)), value);
        }
        match rng.u8(..40) {
            0 => rig = rig.reopen(),
            1..8 => rig.storage.sync().unwrap(),
            _ => {}
        }
        let (start, end) = (key(Table::States, rng.u32(..2000)), key(Table::States, rng.u32(..2000)));
        assert_eq!(rig.storage.get(&start).unwrap().as_ref(), rig.model.get(&start));
        let mut expected = rig.model.iter().filter(|&(key, _)| (&start..&end).contains(&key));
        let mut rows = rig.storage.scan(start.clone()..end.clone());
        for _ in 0..200 {
            let (row, expected) = if rng.bool() {
                (rows.next(), expected.next())
            } else {
                (rows.next_back(), expected.next_back())
            };
            assert_eq!(row.transpose().unwrap().as_ref().map(|(key, value)| (key, value)), expected);
        }
    }
}

#[test]
fn more_blocks_than_memory_keeps_are_all_read_back() {
    let mut rig = Rig::new();
    for number in (0..9000).map(|n| n * 7919 % 9000) {
        rig.put(key(Table::States, number), Some(vec![number as u8; 3000]));
    }
    assert!(contents(&rig.storage) == rig.model);
    assert!(contents(&rig.reopen().storage).len() == 9000);
}

#[test]
fn a_backlog_takes_one_row_of_sled_for_dozens_of_its_own() {
    let mut rig = Rig::new();
    (0..5000).for_each(|number| rig.put(key(Table::States, number), Some(vec![7; 100])));
    rig.storage.sync().unwrap();
    let rows = rig.storage.writer.lock().index.disk.scan(vec![1]..vec![u8::MAX, 0]).count();
    assert!(rows < 5000 / 30, "{rows}");
}

#[test]
fn a_kill_leaves_the_last_sync_whatever_was_appended_since() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(2));
    for _ in 0..8 {
        rig.write_bodies(&mut rng, 30, 300_000);
        rig.storage.sync().unwrap();
        let synced = rig.model.clone();
        rig.write_bodies(&mut rng, 30, 300_000);

        let image = rig.image();
        let survivor = open(image.path()).unwrap();
        assert!(contents(&survivor) == synced);
        survivor.apply(vec![(key(Table::Bodies, 999), Some(b"after the kill".into()))]).unwrap();
        survivor.sync().unwrap();
        drop(survivor);
        assert_eq!(contents(&open(image.path()).unwrap()).len(), synced.len() + 1);
    }
}

#[test]
fn a_few_records_that_stay_do_not_keep_the_space_of_those_that_left() {
    let mut rig = Rig::new();
    (0..400).for_each(|number| rig.put(key(Table::Bodies, number), Some(vec![number as u8; MIB / 4])));
    (0..400).filter(|number| number % 40 > 0).for_each(|number| rig.put(key(Table::Bodies, number), None));
    rig.storage.sync().unwrap();
    assert!(rig.record_bytes() > 90 * MIB);
    while rig.storage.tidy().unwrap() {}
    assert!(rig.record_bytes() < 40 * MIB, "{} MiB", rig.record_bytes() / MIB);
    assert!(contents(&rig.storage) == rig.model);
    let rig = rig.reopen();
    assert!(contents(&rig.storage) == rig.model);
}

#[test]
fn an_index_that_has_outgrown_its_rows_is_rewritten_once() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(4));
    rig.storage.writer.lock().small_index_bytes = MIB as u64;
    (0..5000).for_each(|number| rig.put(key(Table::States, number), Some(noise(&mut rng, 1000))));
    rig.storage.sync().unwrap();
    (100..5000).for_each(|number| rig.put(key(Table::States, number), None));
    rig.storage.sync().unwrap();
    let index_bytes = |rig: &Rig| rig.storage.writer.lock().index.disk.file_bytes().unwrap();
    let before = index_bytes(&rig);
    while rig.storage.tidy().unwrap() {}
    assert!(index_bytes(&rig) < before / 2, "{before} became {}", index_bytes(&rig));
    let rig = rig.reopen();
    assert!(contents(&rig.storage) == rig.model);
}

#[test]
fn a_scrub_leaves_no_byte_of_a_removed_row_and_keeps_what_is_written_meanwhile() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(3));
    let secrets = [Table::States, Table::Bodies].map(|table| (key(table, 5555), noise(&mut rng, 40)));
    (0..5000).for_each(|number| rig.put(key(Table::States, number), Some(vec![1; 2000])));
    rig.write_bodies(&mut rng, 100, 1000);
    secrets.iter().for_each(|(key, secret)| rig.put(key.clone(), Some(secret.clone())));
    rig.storage.sync().unwrap();
    secrets.iter().for_each(|(key, _)| rig.put(key.clone(), None));
    rig.storage.sync().unwrap();
    let found = |rig: &Rig| secrets.each_ref().map(|(_, secret)| holds(rig.store.path(), secret));
    assert_eq!(found(&rig), [true, true]);

    rig.storage.begin_scrub().unwrap();
    let mut steps = 0;
    while rig.storage.is_scrubbing() {
        rig.write_bodies(&mut rng, 5, 1000);
        (0..50).for_each(|_| rig.put(key(Table::States, rng.u32(..5000)), rng.bool().then(|| vec![2; 2000])));
        rig.storage.sync().unwrap();
        assert!(contents(&open(rig.image().path()).unwrap()) == rig.model, "a kill after step {steps}");
        rig.storage.tidy().unwrap();
        steps += 1;
    }
    assert!(steps > 3, "{steps}");
    assert_eq!(found(&rig), [false, false]);
    let rig = rig.reopen();
    assert!(contents(&rig.storage) == rig.model);
}

#[test]
fn a_scrub_waits_while_the_disk_has_no_room_and_takes_none_meanwhile() {
    let mut rig = Rig::new();
    (0..5000).for_each(|number| rig.put(key(Table::States, number), Some(vec![1; 2000])));
    rig.storage.begin_scrub().unwrap();
    assert!(rig.storage.tidy().unwrap() && rig.store.path().join("index-2").exists());

    rig.storage.writer.lock().spare_bytes = u64::MAX;
    assert!(!rig.storage.tidy().unwrap() && !rig.store.path().join("index-2").exists());
    assert!(rig.storage.check_scrub().unwrap_err().to_string().contains("make room"));

    rig.storage.writer.lock().spare_bytes = 0;
    while rig.storage.tidy().unwrap() {}
    assert!(!rig.storage.is_scrubbing() && contents(&rig.storage) == rig.model);
}

#[test]
fn records_that_were_never_synced_free_their_space_before_the_next_opening() {
    let mut rig = Rig::new();
    rig.put(key(Table::Bodies, 0), Some(vec![0; 100]));
    rig.storage.sync().unwrap();
    let synced = rig.record_bytes();
    (1..20).for_each(|number| rig.put(key(Table::Bodies, number), Some(vec![0; MIB])));
    drop(rig.storage);
    assert_eq!(record_bytes(rig.store.path()), synced);
}

#[test]
fn a_damaged_file_of_records_is_refused_and_left_untouched() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(4));
    (0..50).for_each(|number| rig.put(key(Table::Bodies, number), Some(noise(&mut rng, 500))));
    let rig = rig.reopen();
    let damages: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| File::options().write(true).open(file).unwrap().set_len(10_000).unwrap(),
        |file| flip_a_bit(file, 10_000),
    ];
    for damage in damages {
        let image = rig.image();
        let file = image.path().join("records/0000000001");
        damage(&file);
        let before = fs::read(&file).ok();
        let error = open(image.path()).unwrap_err().to_string();
        assert!(error.contains("it is damaged") && error.contains("pawl dlq salvage"), "{error}");
        assert!(fs::read(&file).ok() == before);
    }
}

#[test]
fn a_damaged_record_in_a_store_too_large_to_check_fails_its_read_and_is_never_dropped() {
    let mut rig = Rig::new();
    (0..3).for_each(|number| rig.put(key(Table::Bodies, number), Some(vec![7; 500])));
    rig.put(key(Table::Bodies, 2), None);
    let image = rig.reopen().image();
    flip_a_bit(&image.path().join("records/0000000001"), 100);
    let storage = Storage::open(image.path(), lock(), AuditLimits { trial_bytes: 0, ..LIMITS }).unwrap();
    assert!(storage.get(&key(Table::Bodies, 0)).unwrap_err().to_string().contains("checksum"));
    assert_eq!(storage.get(&key(Table::Bodies, 1)).unwrap(), Some(vec![7; 500]));
    storage.begin_scrub().unwrap();
    assert!(storage.tidy().unwrap_err().to_string().contains("checksum"));
    assert!(image.path().join("records/0000000001").exists());
}

#[test]
fn the_frames_around_damage_are_found_and_one_inside_a_record_is_not() {
    let inner = frames::encode(1, 0, b"inner", b"a store that was parked");
    let mut file = Vec::new();
    for (key, body) in [(b"a", &b"first"[..]), (b"b", &inner), (b"c", b"last")] {
        file.extend(frames::encode(1, file.len() as u32, key, body));
    }
    file[25] ^= 1;
    assert_eq!(Vec::from_iter(frames::all(1, &file).map(|frame| frame.key)), [b"a", b"c"]);
}

#[test]
fn a_body_of_the_first_format_is_joined_from_its_pieces_and_leaves_none_behind() {
    let store = tempfile::tempdir().unwrap();
    Checkpoint::create(store.path()).unwrap();
    let (tables, body) = (FirstFormat::open(store.path(), lock(), LIMITS).unwrap(), key(Table::Bodies, 1));
    for value in [Some(noise(&mut Rng::with_seed(5), 10_000)), Some(vec![1; 10]), None] {
        tables.apply(vec![(body.clone(), value.clone())]).unwrap();
        let pieces = value.as_ref().map_or(0, |value| value.len().div_ceil(4096));
        assert_eq!(
            (tables.get(&body).unwrap(), tables.scan(Table::Bodies.key().all()).count()),
            (value, pieces)
        );
    }
}

/// A storage, and what it should hold.
struct Rig {
    storage: Storage,
    store: TempDir,
    model: Model,
}

impl Rig {
    fn new() -> Self {
        let store = tempfile::tempdir().unwrap();
        Self { storage: Storage::create(store.path(), lock(), LIMITS).unwrap(), store, model: Model::new() }
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.storage.apply(vec![(key.clone(), value.clone())]).unwrap();
        self.model.remove(&key);
        self.model.extend(value.map(|value| (key, value)));
    }

    fn write_bodies(&mut self, rng: &mut Rng, count: usize, max_len: usize) {
        for _ in 0..count {
            let value = (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(..max_len)]);
            self.put(key(Table::Bodies, rng.u32(..60)), value);
        }
    }

    fn reopen(self) -> Self {
        self.storage.sync().unwrap();
        drop(self.storage);
        Self { storage: open(self.store.path()).unwrap(), ..self }
    }

    /// The files as SIGKILL would leave them.
    fn image(&self) -> TempDir {
        let image = tempfile::tempdir().unwrap();
        copy_directory(self.store.path(), image.path()).unwrap();
        image
    }

    fn record_bytes(&self) -> usize {
        record_bytes(self.store.path())
    }
}

fn record_bytes(store: &Path) -> usize {
    records::list(&store.join(RECORDS))
        .unwrap()
        .values()
        .map(|file| fs::metadata(file).unwrap().len() as usize)
        .sum()
}

fn lock() -> Arc<File> {
    Arc::new(tempfile::tempfile().unwrap())
}

fn open(store: &Path) -> Result<Storage, Error> {
    Storage::open(store, lock(), LIMITS)
}

fn key(table: Table, number: u32) -> Vec<u8> {
    table.key().bytes(&number.to_be_bytes()).into()
}

/// No compressor changes it.
fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

fn contents(storage: &Storage) -> Model {
    let rows = [Table::States, Table::Bodies].into_iter().flat_map(|table| storage.scan(table.key().all()));
    rows.map(|row| row.unwrap().0).map(|key| (key.clone(), storage.get(&key).unwrap().unwrap())).collect()
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(mut files) => files.any(|file| holds(&file.unwrap().path(), bytes)),
        Err(_) => fs::read(path).unwrap().windows(bytes.len()).any(|found| found == bytes),
    }
}

fn flip_a_bit(file: &Path, at: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
}

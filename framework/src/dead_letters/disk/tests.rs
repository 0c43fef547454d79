//! The tables against a model: as they are used, after a power cut, and with their files damaged.

use std::os::unix::fs::FileExt;

use fastrand::Rng;
use tempfile::TempDir;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

const BLOCK: usize = 4096;
/// Some of the damage that these tests do stalls the audit, and each stall is waited out.
const LIMITS: AuditLimits = AuditLimits { stall_seconds: 5, ..AUDIT_LIMITS };

#[test]
fn reads_see_every_write_whether_or_not_it_is_synced() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(1));
    for _ in 0..300 {
        rig.write(&mut rng, 8, 20);
        if rng.u8(..10) == 0 {
            rig.disk.sync().unwrap();
        }
        let (start, end) = (key(&mut rng), key(&mut rng));
        assert_eq!(rig.disk.get(&start).unwrap().as_ref(), rig.model.get(&start));
        let mut expected = rig.model.iter().filter(|&(key, _)| (&start..&end).contains(&key));
        let mut rows = rig.disk.scan(start.clone()..end.clone());
        loop {
            let (row, expected) = if rng.bool() {
                (rows.next(), expected.next())
            } else {
                (rows.next_back(), expected.next_back())
            };
            assert_eq!(row.transpose().unwrap().as_ref().map(|(key, value)| (key, value)), expected);
            if expected.is_none() {
                break;
            }
        }
    }
}

#[test]
fn a_power_cut_leaves_the_last_sync_or_the_one_before() {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(2));
    let mut kept = [0, 0];
    for round in 0..24 {
        // What a read rewrites is synced apart from the batch that follows it, so it is got out of the way.
        assert!(contents(&rig.disk) == rig.model);
        rig.disk.commit(&mut rig.disk.writer.lock()).unwrap();
        let (image, before) = (rig.image(), rig.model.clone());
        rig.write(&mut rng, [3, 100, 400][round % 3], 4096);
        rig.disk.sync().unwrap();

        // Any of the blocks that were on their way may have arrived.
        let log = File::options().write(true).open(image.path().join("tables/db")).unwrap();
        let lost_in_1000 = [0, 2, 20, 500][round % 4];
        for (index, block) in fs::read(rig.store.path().join("tables/db")).unwrap().chunks(BLOCK).enumerate()
        {
            if rng.u32(..1000) >= lost_in_1000 {
                log.write_all_at(block, (index * BLOCK) as u64).unwrap();
            }
        }
        let found = contents(&open(image.path()).unwrap());
        assert!(found == before || found == rig.model, "round {round}");
        kept[usize::from(found == rig.model)] += 1;
    }
    assert!(kept[0] > 0 && kept[1] > 0, "{kept:?}");
}

#[test]
fn a_crash_while_the_store_is_created_or_opened_is_no_damage() {
    let store = tempfile::tempdir().unwrap();
    Checkpoint::create(store.path()).unwrap();
    fs::create_dir(store.path().join(TABLES)).unwrap();
    fs::write(store.path().join("tables/conf"), "segment_size: 10").unwrap();
    let disk = open(store.path()).unwrap();
    disk.apply(vec![(b"key".into(), Some(b"value".into()))]).unwrap();
    disk.sync().unwrap();
    drop(disk);

    fs::write(store.path().join("tables/snap.00000000000000FF.generating"), "half").unwrap();
    copy_directory(&store.path().join(TABLES), &store.path().join("trial")).unwrap();
    assert_eq!(contents(&open(store.path()).unwrap()).len(), 1);
    assert!(!store.path().join("trial").exists());
}

#[test]
fn damage_is_refused_and_left_untouched_unless_it_costs_nothing() {
    let mut refused = 0;
    for_each_damage(|store, model, what| {
        let before = files(store);
        match open(store) {
            Ok(disk) => assert!(contents(&disk) == *model, "{what} lost rows silently"),
            Err(error) => {
                assert!(error.to_string().contains("it is damaged"), "{what}: {error}");
                assert!(files(store) == before, "{what} was touched");
                refused += 1;
            }
        }
    });
    assert!(refused > 20, "{refused}");
}

#[test]
fn damage_to_a_store_too_large_to_copy_is_never_silent() {
    for_each_damage(|store, model, what| {
        let read = || -> Result<Model, Fault> {
            let (db, _) =
                recovery::open(store, &Checkpoint::open(store)?, AuditLimits { trial_bytes: 0, ..LIMITS })?;
            Ok(db
                .range([1]..)
                .map(|row| row.map(|(k, v)| (k.to_vec(), v.to_vec())))
                .collect::<Result<_, _>>()?)
        };
        // The second time, sled has a snapshot of the damage.
        for _ in 0..2 {
            assert!(read().ok().is_none_or(|found| found == *model), "{what} lost rows silently");
        }
    });
}

#[test]
fn an_error_that_sled_has_passed_around_is_told_in_plain_words_with_its_own_mend() {
    for (errno, expected) in [
        (Errno::NOSPC, "store: No space left on device (os error 28); check its disk for space"),
        (Errno::MFILE, "store: Too many open files (os error 24); raise `ulimit -n`"),
    ] {
        let copied = sled::Error::Io(errno.into()).clone();
        let told = Fault::from(copied.clone()).explain("write to", Path::new("store")).to_string();
        assert!(told.contains(expected), "{told}");
    }
}

#[test]
fn space_is_reused_after_rows_leave() {
    let Rig { disk, store, .. } = Rig::new();
    let sizes = Vec::from_iter((0..30_u32).map(|round| {
        for value in [Some(vec![0; 4000]), None] {
            let key = |row: u32| [*b"rows", round.to_be_bytes(), row.to_be_bytes()].concat();
            (0..400).for_each(|row| disk.apply(vec![(key(row), value.clone())]).unwrap());
            disk.sync().unwrap();
        }
        fs::metadata(store.path().join("tables/db")).unwrap().len() >> 20
    }));
    let [early, late] = [&sizes[..10], &sizes[20..]].map(|sizes| *sizes.iter().max().unwrap());
    assert!(late <= early + early / 4, "MiB after each round: {sizes:?}");
}

/// Damages each file in each way, in a store that was killed, one that was closed, and one that was then opened
/// again, so that its snapshot covers it.
fn for_each_damage(mut check: impl FnMut(&Path, &Model, &str)) {
    let (mut rig, mut rng) = (Rig::new(), Rng::with_seed(3));
    for round in 0..12 {
        rig.write(&mut rng, 100, 2000);
        rig.disk.sync().unwrap();
        if round == 1 {
            rig = rig.reopen();
        }
    }
    let killed = rig.image();
    let Rig { disk, store: closed, model } = rig;
    drop(disk);
    let reopened = copy_of(closed.path());
    drop(open(reopened.path()).unwrap());

    for (state, healthy) in [("killed", killed), ("closed", closed), ("reopened", reopened)] {
        for (name, bytes) in files(healthy.path()) {
            for (how, damaged) in damages(&bytes, &mut rng) {
                let store = copy_of(healthy.path());
                let path = store.path().join(&name);
                damaged.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
                check(store.path(), &model, &format!("{state}, {} {how}", name.display()));
            }
        }
    }
}

fn damages(bytes: &[u8], rng: &mut Rng) -> Vec<(String, Option<Vec<u8>>)> {
    let segments = (0..bytes.len()).step_by(SEGMENT_BYTES as usize);
    let mut damages = vec![("missing".into(), None), ("empty".into(), Some(Vec::new()))];
    let mut add = |how: &str, at: usize, damage: fn(&mut Vec<u8>, usize)| {
        let mut bytes = bytes.to_vec();
        damage(&mut bytes, at);
        damages.push((format!("{how} at {at}"), Some(bytes)));
    };
    add("cut", bytes.len() - 1, Vec::truncate);
    add("cut", rng.usize(..bytes.len()), Vec::truncate);
    for start in segments {
        let anywhere = rng.usize(start..bytes.len().min(start + SEGMENT_BYTES as usize));
        add("flipped", anywhere, |bytes, at| bytes[at] ^= 1);
        add("zeroed", start, |bytes, at| bytes[at..].iter_mut().take(BLOCK).for_each(|byte| *byte = 0));
    }
    damages
}

/// Tables, and what they should hold.
struct Rig {
    disk: Disk,
    store: TempDir,
    model: Model,
}

impl Rig {
    fn new() -> Self {
        let store = tempfile::tempdir().unwrap();
        Checkpoint::create(store.path()).unwrap();
        Self { disk: open(store.path()).unwrap(), store, model: Model::new() }
    }

    fn write(&mut self, rng: &mut Rng, rows: usize, max_len: usize) {
        for _ in 0..rows {
            let (key, value) = (key(rng), (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(..max_len)]));
            self.disk.apply(vec![(key.clone(), value.clone())]).unwrap();
            self.model.remove(&key);
            self.model.extend(value.map(|value| (key, value)));
        }
    }

    fn reopen(self) -> Self {
        drop(self.disk);
        Self { disk: open(self.store.path()).unwrap(), ..self }
    }

    /// The files as SIGKILL would leave them.
    fn image(&self) -> TempDir {
        // sled shortens its file in the background.
        std::iter::repeat_with(|| copy_of(self.store.path()))
            .find(|image| files(image.path()) == files(self.store.path()))
            .unwrap()
    }
}

fn key(rng: &mut Rng) -> Vec<u8> {
    vec![rng.u8(b'a'..b'e'), rng.u8(..200)]
}

fn open(store: &Path) -> Result<Disk, Error> {
    Disk::open(store, store, LIMITS)
}

fn contents(disk: &Disk) -> Model {
    disk.scan(vec![1]..vec![u8::MAX]).collect::<Result<_, _>>().unwrap()
}

fn copy_of(store: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    copy_directory(store, copy.path()).unwrap();
    copy
}

/// Every file below a directory, by its path from there.
fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

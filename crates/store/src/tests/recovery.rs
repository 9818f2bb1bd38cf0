//! What a power cut, or a disk, can do to the embedded store's files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

type Files = BTreeMap<PathBuf, Vec<u8>>;
type Damage = fn(&mut Vec<u8>);

const DAMAGES: [(&str, Damage); 7] = [
    ("emptied", Vec::clear),
    ("zeroed", |content| content.fill(0)),
    ("garbage", |content| content.iter_mut().zip((1..=251).cycle()).for_each(|(a, b)| *a = b)),
    ("cut early", |content| content.truncate(100)),
    ("cut late", |content| content.truncate(place_of(content, "the last value"))),
    ("spoilt early", |content| spoil(content, "the first value")),
    ("spoilt late", |content| spoil(content, "the last value")),
];

fn place_of(content: &[u8], text: &str) -> usize {
    content.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

fn spoil(content: &mut [u8], text: &str) {
    let place = place_of(content, text);
    content[place] ^= 0xff;
}

fn open(directory: &Path) -> Store {
    Store::new(Embedded::open_with(directory, &[NOTES_TOO.name()]).unwrap())
}

/// The files of a store that is still open are what a killed process leaves.
fn files(directory: &Path) -> Files {
    let mut all = Files::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            let inner = files(&entry.path()).into_iter();
            all.extend(inner.map(|(path, content)| (name.join(path), content)));
        } else {
            all.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    all
}

fn lay_out(files: &Files) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    directory
}

/// What lies in the directories `damaged-*`.
fn set_aside(directory: &Path) -> Files {
    let all = files(directory).into_iter();
    let aside = all.filter(|(path, _)| path.to_string_lossy().starts_with("damaged-"));
    aside.map(|(path, content)| (path.iter().skip(1).collect(), content)).collect()
}

fn only(files: &Files, part: &str) -> Files {
    files.clone().into_iter().filter(|(path, _)| path.starts_with(part)).collect()
}

/// A store that was killed, and its files as they were before a record was deleted.
struct Killed {
    files: Files,
    earlier: Files,
    journalled: Vec<Entry>,
    all: Vec<Entry>,
}

impl Killed {
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path());
        let mut fill = put("first", "the first value");
        fill.put(&NOTES, "revoked", &"x".repeat(9000)).put(&NOTES_TOO, "history", &String::new());
        store.commit(fill).await.unwrap();
        let earlier = files(directory.path());
        let mut change = put("last", "the last value");
        change.delete(&NOTES, "revoked");
        store.commit(change).await.unwrap();
        let all = everything(&store).await;
        let journalled = all.iter().filter(|entry| entry.key.starts_with("notes/")).cloned();
        Self { files: files(directory.path()), earlier, journalled: journalled.collect(), all }
    }

    fn with(&self, file: &str, damage: Damage) -> Files {
        let mut files = self.files.clone();
        damage(files.get_mut(Path::new(file)).unwrap());
        files
    }

    fn replacing(&self, part: &str, by: &Files) -> Files {
        let rest = self.files.clone().into_iter().filter(|(path, _)| !path.starts_with(part));
        rest.chain(only(by, part)).collect()
    }
}

#[tokio::test]
async fn journalled_records_survive_any_loss_of_sled() {
    let killed = Killed::new().await;
    let mut cases =
        DAMAGES.map(|(name, damage)| (name, killed.with("records/db", damage))).to_vec();
    cases.extend([
        ("settings garbled", killed.with("records/conf", DAMAGES[2].1)),
        ("file deleted", killed.replacing("records/db", &Files::new())),
        ("directory deleted", killed.replacing("records", &Files::new())),
        ("older file", killed.replacing("records/db", &killed.earlier)),
        ("older directory", killed.replacing("records", &killed.earlier)),
    ]);
    for (name, damaged) in cases {
        let directory = lay_out(&damaged);
        let store = open(directory.path());
        assert_eq!(everything(&store).await, killed.journalled, "{name}");
        let aside = set_aside(directory.path());
        assert_eq!(aside.is_empty(), only(&damaged, "records").is_empty(), "{name}");
        let next = store.commit(put("next", "kept")).await.unwrap();
        assert!(killed.all.iter().all(|entry| entry.revision < next), "{name}");

        let again = lay_out(&only(&files(directory.path()), "journal"));
        assert_eq!(keys(&open(again.path()), Scan::default()).await, ["first", "last", "next"]);
    }
}

#[tokio::test]
async fn a_journal_that_has_lost_anything_is_written_anew() {
    let killed = Killed::new().await;
    let mut cases = DAMAGES.map(|(name, damage)| (name, killed.with("journal", damage))).to_vec();
    cases.push(("deleted", killed.replacing("journal", &Files::new())));
    cases.push(("older", killed.replacing("journal", &killed.earlier)));
    for (place, (name, damaged)) in cases.into_iter().enumerate() {
        let directory = lay_out(&damaged);
        let store = open(directory.path());
        assert_eq!(everything(&store).await, killed.all, "{name}");
        let is_kept = set_aside(directory.path()) == only(&damaged, "journal");
        assert!(is_kept || place >= DAMAGES.len(), "{name}");

        let again = lay_out(&only(&files(directory.path()), "journal"));
        assert_eq!(everything(&open(again.path())).await, killed.journalled, "{name}");
    }
}

#[tokio::test]
async fn with_both_damaged_nothing_is_opened_at_an_earlier_state_or_changed() {
    let killed = Killed::new().await;
    let with_sled = |mut files: Files, sled: Files| {
        files.retain(|path, _| !path.starts_with("records"));
        files.into_iter().chain(only(&sled, "records")).collect::<Files>()
    };
    let emptied = || killed.with("records/db", Vec::clear);
    let mut cases =
        DAMAGES.map(|(_, damage)| with_sled(killed.with("journal", damage), emptied())).to_vec();
    cases.push(with_sled(killed.with("journal", DAMAGES[4].1), killed.earlier.clone()));
    for damaged in cases {
        let directory = lay_out(&damaged);
        assert!(matches!(Embedded::open(directory.path()), Err(Error::Damaged(_))));
        assert!(files(directory.path()) == damaged);
    }
}

#[tokio::test]
async fn an_append_that_never_ended_is_no_damage() {
    let killed = Killed::new().await;
    let journal = Path::new("journal");
    let (before, after) = (&killed.earlier[journal], &killed.files[journal]);
    for end in [before.len() + 3, after.len() - 1] {
        let torn = [before, &after[before.len()..end]].concat();
        let directory = lay_out(&[(journal.to_owned(), torn)].into());
        let store = open(directory.path());
        store.commit(put("next", "")).await.unwrap();
        let again = lay_out(&only(&files(directory.path()), "journal"));
        assert_eq!(keys(&open(again.path()), Scan::default()).await, ["first", "next", "revoked"]);
    }
}

#[tokio::test]
async fn the_journal_grows_with_what_exists_and_a_whole_store_opens_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    let mut fill = Transaction::default();
    for n in 0..600 {
        fill.put(&NOTES, &n.to_string(), &String::new());
    }
    store.commit(fill).await.unwrap();
    for round in 0..10 {
        store.commit(put("key", &round.to_string().repeat(1 << 20))).await.unwrap();
    }
    let (journalled, journal) =
        (everything(&store).await, only(&files(directory.path()), "journal"));
    assert!(journal[Path::new("journal")].len() < 7 << 20);
    let mut history = Transaction::default();
    history.put(&NOTES_TOO, "history", &String::new());
    store.commit(history).await.unwrap();
    assert!(only(&files(directory.path()), "journal") == journal);

    let (whole, lost) = (lay_out(&files(directory.path())), lay_out(&journal));
    assert!(everything(&open(whole.path())).await == everything(&store).await);
    assert!(set_aside(whole.path()).is_empty());
    assert!(everything(&open(lost.path())).await == journalled);
}

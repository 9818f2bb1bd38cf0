//! Backups, from each backend into the other.

use super::*;
use crate::backup::{self, Contents, Reader};

async fn backup_of(store: &Store) -> Vec<u8> {
    let mut file = Vec::new();
    backup::write(store, &mut file).await.unwrap();
    file
}

async fn small_backup() -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    store.commit(put("key", "value")).await.unwrap();
    store.backend().put_blob("content".into()).await.unwrap();
    backup_of(&store).await
}

fn verify(file: &[u8]) -> Result<Contents> {
    Reader::new(file)?.verify()
}

#[tokio::test]
async fn a_store_goes_to_postgres_and_back_unchanged() {
    let (directory, server) = (tempfile::tempdir().unwrap(), server::shared());
    let first = open(&directory.path().join("first"));
    let writes = (0..600).map(|n| first.commit(put(&n.to_string(), &"x".repeat(n * 25))));
    let last = join_all(writes).await.into_iter().map(Result::unwrap).max().unwrap();
    let (records, blob) = (everything(&first).await, Bytes::from(vec![7; 3 << 20]));
    let digest = first.backend().put_blob(blob.clone()).await.unwrap();

    let (database, file) = (server::database(&server), backup_of(&first).await);
    let restored = Postgres::restore(&database, Reader::new(&file[..]).unwrap()).await;
    assert_eq!(restored.unwrap(), Contents { records: 600, blobs: 1 });
    let second = server::open(&database).await;
    let (place, file) = (directory.path().join("third"), backup_of(&second).await);
    Embedded::restore(&place, &[], Reader::new(&file[..]).unwrap()).unwrap();

    let other = small_backup().await;
    let again = || Reader::new(&other[..]).unwrap();
    assert!(matches!(Postgres::restore(&database, again()).await, Err(Error::NotEmpty)));
    assert!(matches!(Embedded::restore(&place, &[], again()), Err(Error::NotEmpty)));
    for store in [second, open(&place)] {
        assert!(everything(&store).await == records);
        assert!(store.backend().get_blob(&digest).await.unwrap() == Some(blob.clone()));
        assert!(store.commit(put("next", "")).await.unwrap() > last);
    }
}

#[tokio::test]
async fn every_cut_every_flipped_bit_and_a_newer_format_are_refused() {
    let file = small_backup().await;
    assert_eq!(verify(&file).unwrap(), Contents { records: 1, blobs: 1 });
    for place in 0..file.len() {
        assert!(matches!(verify(&file[..place]), Err(Error::BadBackup(_))), "cut at {place}");
        for bit in 0..8 {
            let mut damaged = file.clone();
            damaged[place] ^= 1 << bit;
            assert!(verify(&damaged).is_err(), "bit {bit} of byte {place}");
        }
    }
    assert!(verify(&[&file[..], b"\n"].concat()).is_err());
    let newer = verify(b"olmfleet backup 12\nanything").unwrap_err();
    assert!(newer.to_string().starts_with("the backup has format 12"));
}

#[tokio::test]
async fn a_restore_that_fails_late_leaves_nothing() {
    let (directory, server) = (tempfile::tempdir().unwrap(), server::shared());
    let large = open(&directory.path().join("large"));
    large.commit(put("key", &"x".repeat(5 << 20))).await.unwrap();
    let file = backup_of(&large).await;
    let cut = || Reader::new(&file[..file.len() - 1]).unwrap();

    let restored = Embedded::restore(&directory.path().join("store"), &[], cut());
    assert!(matches!(restored, Err(Error::BadBackup(_))));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);

    let url = server.database().unwrap();
    let database = Database::new(&url, Some(&server.ca())).unwrap();
    assert!(matches!(Postgres::restore(&database, cut()).await, Err(Error::BadBackup(_))));
    assert_eq!(server.sql(&url, "SELECT to_regnamespace('olmfleet') IS NULL").unwrap(), "t");
}

#[tokio::test]
async fn an_amendment_replaces_a_record_as_the_latest_commit() {
    let (directory, server) = (tempfile::tempdir().unwrap(), server::shared());
    let (file, database) = (small_backup().await, server::database(&server));
    let amended = || Reader::new(&file[..]).unwrap().amended(put("key", "amended"));
    let place = directory.path().join("store");
    Embedded::restore(&place, &[], amended()).unwrap();
    Postgres::restore(&database, amended()).await.unwrap();
    for store in [open(&place), server::open(&database).await] {
        let record = store.get(&NOTES, "key").await.unwrap().unwrap();
        assert_eq!((&*record.value, record.revision), ("amended", Revision(2)));
    }
}

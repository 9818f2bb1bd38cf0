//! What only the PostgreSQL backend does, against a real server.

use std::sync::{Arc, Weak};

use olmfleet_testbed::Postgres as Server;
use parking_lot::Mutex;

use super::*;

/// One server for the tests that run at the same time.
pub fn shared() -> Arc<Server> {
    static RUNNING: Mutex<Weak<Server>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock();
    let server = running.upgrade().unwrap_or_else(|| Arc::new(Server::start(None).unwrap()));
    *running = Arc::downgrade(&server);
    server
}

pub fn database(server: &Server) -> Database {
    Database::new(&server.database().unwrap(), Some(&server.ca())).unwrap()
}

pub async fn open(database: &Database) -> Store {
    Store::new(Postgres::open(database).await.unwrap())
}

async fn refusal(url: &str, ca: Option<&Path>) -> String {
    let opened = async { Postgres::open(&Database::new(url, ca)?).await };
    opened.await.err().unwrap().to_string()
}

#[tokio::test]
async fn replicas_start_together_lose_no_update_and_see_each_other() {
    let server = shared();
    let database = database(&server);
    let replicas = join_all((0..3).map(|_| open(&database))).await;
    let increment = async |store: &Store| loop {
        let read = store.get(&NOTES, "count").await.unwrap();
        let mut next = put("count", &"x".repeat(read.as_ref().map_or(0, |it| it.value.len()) + 1));
        next.expect(&NOTES, "count", read.map(|it| it.revision));
        match store.commit(next).await {
            Err(Error::Conflict { .. }) => {}
            other => break other.unwrap(),
        }
    };
    join_all(replicas.iter().cycle().take(18).map(increment)).await;
    assert_eq!(read(&replicas[0], "count").await.unwrap().len(), 18);

    let (mut watch, mut write) = (replicas[1].watch(&NOTES_TOO), Transaction::default());
    write.put(&NOTES_TOO, "news", &String::new());
    replicas[2].commit(write).await.unwrap();
    assert_eq!(watch.next().await, Changed::Key("news".into()));
}

#[tokio::test]
async fn a_crash_of_the_server_loses_nothing_and_is_outlived() {
    let mut server = Server::start(None).unwrap();
    let store = open(&database(&server)).await;
    let mut watch = store.watch(&NOTES);
    let before = store.commit(put("before", "kept")).await.unwrap();
    assert_eq!(watch.next().await, Changed::Key("before".into()));
    server.crash().unwrap();
    assert!(matches!(store.commit(put("during", "")).await, Err(Error::Unavailable(_))));
    server.recover().unwrap();
    assert_eq!(watch.next().await, Changed::Unknown);
    assert!(store.commit(put("after", "")).await.unwrap() > before);
    assert_eq!(watch.next().await, Changed::Key("after".into()));
    assert_eq!(keys(&store, Scan::default()).await, ["after", "before"]);
}

#[tokio::test]
async fn a_newer_schema_is_refused_and_stops_a_replica_that_runs() {
    let server = shared();
    let url = server.database().unwrap();
    let store = open(&Database::new(&url, Some(&server.ca())).unwrap()).await;
    server.sql(&url, "UPDATE olmfleet.state SET format = 99").unwrap();
    assert!(refusal(&url, Some(&server.ca())).await.starts_with("the store has format 99"));
    assert!(matches!(store.commit(put("key", "")).await, Err(Error::Stopped(_))));
    assert_eq!(read(&store, "key").await, None);
}

#[tokio::test]
async fn the_server_is_verified_unless_tls_is_disabled() {
    let server = shared();
    let (url, ca) = (server.database().unwrap(), server.ca());
    let encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
                     WHERE application_name = 'olmfleet' AND datname = current_database()";
    let _store =
        open(&Database::new(&format!("{url}?sslmode=verify-full"), Some(&ca)).unwrap()).await;
    assert_eq!(server.sql(&url, encrypted).unwrap(), "t");

    assert!(refusal(&url, Some(&server.other_ca())).await.contains("UnknownIssuer"));
    let by_the_system = refusal(&url, None).await;
    assert!(by_the_system.contains("UnknownIssuer") || by_the_system.contains("holds no CA"));
    let misnamed = url.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1";
    assert!(refusal(&misnamed, Some(&ca)).await.contains("not valid for name"));
    let wrong_password = url.replace(server.password(), "hunter2");
    let said = refusal(&wrong_password, Some(&ca)).await;
    assert!(said.contains("password authentication failed") && !said.contains("hunter2"), "{said}");

    let plain = server.database().unwrap();
    let _store = open(&Database::new(&format!("{plain}?sslmode=disable"), None).unwrap()).await;
    assert_eq!(server.sql(&plain, encrypted).unwrap(), "f");
}

#[tokio::test]
async fn verify_ca_takes_a_self_signed_certificate_that_names_no_host() {
    let mut server = Server::start(None).unwrap();
    let (url, own) = (server.database().unwrap(), server.sign_for_itself().unwrap());
    let verify_ca = format!("{url}?sslmode=verify-ca");
    open(&Database::new(&verify_ca, Some(&own)).unwrap()).await;
    assert!(refusal(&verify_ca, Some(&server.ca())).await.contains("invalid peer certificate"));
    for url in [format!("{url}?sslmode=verify-full"), format!("{url}?sslmode=require"), url] {
        assert!(refusal(&url, Some(&own)).await.contains("not valid for name"));
    }
}

#[test]
fn no_password_is_repeated() {
    let shown = |url: &str| match Database::new(url, None) {
        Ok(database) => Ok(database.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let good = shown("postgresql://me:hunter2@db.invalid:5433/fleet?sslmode=disable");
    assert_eq!(good.unwrap(), "the database fleet on db.invalid");
    for bad in [
        "mysql://me:hunter2@db.invalid/fleet",
        "host=db.invalid password=hunter2",
        "postgres://me:a@hunter2@db.invalid/fleet",
        "postgres://me:a?hunter2=b@db.invalid/fleet",
        "postgres://me:hunter2@db.invalid/fleet?sslmode=prefer",
        "postgres://me:hunter2@db.invalid/fleet?hunter2=1",
        "postgres://me:hunter2",
        "postgres://",
    ] {
        assert!(!shown(bad).unwrap_err().contains("hunter2"), "{bad}");
    }
}

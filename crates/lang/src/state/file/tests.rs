use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;
use crate::state::{Intent, Operation, Output};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self) -> StateFile {
        StateFile::open(&self.path("s")).unwrap()
    }

    fn refusal(&self) -> String {
        StateFile::open(&self.path("s")).err().unwrap().to_string()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777
    }

    fn saved(&self, name: &str) -> State {
        format::decode(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    async fn apply(&self, edits: Vec<Edit>) {
        self.crash_after(edits).await.close().await.unwrap();
    }

    /// Dropping the result is as good as a crash.
    async fn crash_after(&self, edits: Vec<Edit>) -> StateFile {
        let file = self.open();
        for edit in edits {
            file.commit(vec![edit]).await.unwrap();
        }
        file
    }
}

fn set(name: &str) -> Edit {
    Edit::SetOutput(name.into(), Output { value: true.into(), sensitive: false })
}

fn open(id: u128) -> Edit {
    let object = "t.a".parse().unwrap();
    Edit::Open(Intent {
        id: Uuid::from_u128(id),
        object,
        operation: Operation::Create,
        planned: None,
    })
}

fn outputs(state: &State) -> Vec<&str> {
    state.outputs.keys().map(|name| &**name).collect()
}

#[tokio::test]
async fn reading_a_missing_file_leaves_nothing_behind() {
    let folder = Folder::new();
    let file = StateFile::open(&folder.path("a/b/s")).unwrap();
    let state = file.state().await;
    assert!(state.serial == 0 && state.objects.is_empty() && !state.lineage.is_empty());
    file.close().await.unwrap();
    assert_eq!(folder.names(), [""; 0]);
}

#[tokio::test]
async fn a_fold_keeps_the_lineage_the_mode_and_a_backup() {
    let folder = Folder::new();
    folder.apply(vec![set("a")]).await;
    assert_eq!((folder.names(), folder.mode("s")), (vec!["s".to_owned()], 0o600));
    fs::set_permissions(folder.path("s"), fs::Permissions::from_mode(0o640)).unwrap();
    folder.apply(vec![set("b")]).await;
    let (old, new) = (folder.saved("s.backup"), folder.saved("s"));
    assert_eq!((outputs(&old), outputs(&new)), (vec!["a"], vec!["a", "b"]));
    assert_eq!((old.serial, new.serial, &old.lineage), (1, 2, &new.lineage));
    assert_eq!((folder.names().join(" "), folder.mode("s")), ("s s.backup".to_owned(), 0o640));
}

#[tokio::test]
async fn a_link_stays_a_link() {
    let folder = Folder::new();
    symlink("real", folder.path("s")).unwrap();
    folder.apply(vec![set("a")]).await;
    assert!(folder.path("s").is_symlink());
    assert_eq!(outputs(&folder.saved("real")), ["a"]);
}

#[tokio::test]
async fn the_lock_outlasts_a_read_of_the_file_and_its_replacement() {
    let folder = Folder::new();
    let mut file = folder.open();
    fs::read(folder.path("s")).unwrap();
    assert!(folder.refusal().contains("is locked"));
    file.file.replace(b"").unwrap();
    assert!(folder.refusal().contains("is locked"));
    drop(file);
    folder.open();
}

#[test]
fn only_a_regular_file_is_used() {
    let folder = Folder::new();
    fs::create_dir(folder.path("s")).unwrap();
    assert!(folder.refusal().contains("not a regular file"));
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_at_the_same_time_all_survive_a_crash() {
    let folder = Folder::new();
    let file = folder.open();
    let commits = (0..200).map(|number| file.commit(vec![set(&number.to_string())]));
    futures_util::future::try_join_all(commits).await.unwrap();
    let before = file.state().await;
    drop(file);
    assert_eq!(folder.mode("s.journal"), 0o600);
    let after = folder.open().state().await;
    assert_eq!((after.outputs.len(), after.serial, after.lineage), (200, 200, before.lineage));
}

#[tokio::test]
async fn a_journal_cut_at_any_byte_gives_whole_commits_and_can_be_continued() {
    let folder = Folder::new();
    folder.crash_after(vec![set("a"), set("b")]).await;
    let journal = fs::read(folder.path("s.journal")).unwrap();
    for length in 0..=journal.len() {
        fs::write(folder.path("s.journal"), &journal[..length]).unwrap();
        let commits =
            journal[..length].iter().filter(|byte| **byte == b'\n').count().saturating_sub(1);
        folder.crash_after(vec![set("c")]).await;
        let expected = [&["a", "b"][..commits], &["c"]].concat();
        assert_eq!(outputs(&folder.open().state().await), expected, "{length} bytes");
    }
}

#[tokio::test]
async fn damage_before_the_last_line_is_refused() {
    let folder = Folder::new();
    folder.crash_after(vec![set("a"), set("b")]).await;
    let journal = fs::read_to_string(folder.path("s.journal")).unwrap();
    fs::write(folder.path("s.journal"), journal.replacen("commit", "", 1)).unwrap();
    assert!(folder.refusal().contains("line 2 of the journal"));
}

#[tokio::test]
async fn a_crash_on_either_side_of_the_rename_gives_the_same_state() {
    let folder = Folder::new();
    folder.apply(vec![set("a")]).await;
    let file = folder.crash_after(vec![open(1), set("b")]).await;
    // A second name keeps the journal as it was at the rename.
    fs::hard_link(folder.path("s.journal"), folder.path("kept")).unwrap();
    file.close().await.unwrap();
    fs::rename(folder.path("kept"), folder.path("s.journal")).unwrap();
    for _ in ["after", "before"] {
        let state = folder.open().state().await;
        assert_eq!((outputs(&state), state.serial, state.intents.len()), (vec!["a", "b"], 3, 1));
        fs::copy(folder.path("s.backup"), folder.path("s")).unwrap();
    }
}

#[tokio::test]
async fn results_are_not_replayed_onto_a_file_that_someone_changed() {
    let folder = Folder::new();
    folder.apply(vec![set("a")]).await;
    folder.crash_after(vec![set("b")]).await;
    let changed = State { serial: 9, ..folder.saved("s") };
    fs::write(folder.path("s"), format::encode(&changed).unwrap()).unwrap();
    assert!(folder.refusal().contains("has been changed since"));
}

#[tokio::test]
async fn open_intents_outlive_a_fold_and_a_change_of_the_file() {
    let folder = Folder::new();
    folder.apply(vec![open(1), open(2), set("a"), Edit::Close(Uuid::from_u128(2))]).await;
    let changed = State { serial: 9, ..folder.saved("s") };
    fs::write(folder.path("s"), format::encode(&changed).unwrap()).unwrap();
    folder.crash_after(vec![set("b")]).await;
    let state = folder.open().state().await;
    assert_eq!((outputs(&state), state.serial), (vec!["a", "b"], 10));
    assert!(state.intents.keys().eq([&Uuid::from_u128(1)]));
    folder.apply(vec![Edit::Close(Uuid::from_u128(1))]).await;
    assert_eq!(folder.names(), ["s", "s.backup"]);
}

#[tokio::test]
async fn a_result_that_the_journal_could_not_take_still_reaches_the_file() {
    let folder = Folder::new();
    let file = folder.open();
    symlink("missing/journal", folder.path("s.journal")).unwrap();
    assert!(file.commit(vec![set("unstarted"), open(1)]).await.is_err());
    let error = file.commit(vec![set("result"), Edit::Close(Uuid::nil())]).await.unwrap_err();
    assert!(error.to_string().contains("s.journal"), "{error}");
    file.close().await.unwrap();
    assert_eq!(outputs(&folder.saved("s")), ["result"]);
}

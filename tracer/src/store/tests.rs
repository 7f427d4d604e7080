use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use tracer_model::BootTime;

use super::*;

fn state(mark: u64) -> State {
    let mut state = State::default();
    state.live.risks.insert(mark, BootTime(1));
    state
}

fn save(store: &Store, mark: u64) {
    store.save(state(mark), false);
    store.wait_until_written();
}

fn started(directory: &Path) -> (Store, Vec<u64>) {
    let store = Store::start(directory.to_owned()).unwrap();
    let (earlier, _) = store.wait_for_earlier().unwrap_or_default();
    (store, earlier.live.risks.into_keys().collect())
}

#[test]
fn a_state_is_written_once_and_given_to_the_next_agent() {
    let top = tempfile::tempdir().unwrap();
    let directory = top.path().join("new/state");
    let file = || fs::metadata(directory.join(NAME)).unwrap();
    let (store, earlier) = started(&directory);
    assert_eq!((earlier, store.problem()), (vec![], None));

    save(&store, 7);
    let first = file();
    save(&store, 7);

    assert_eq!((file().ino(), file().mode() & 0o777), (first.ino(), 0o600));
    drop(store);
    assert_eq!(started(&directory).1, [7]);
}

#[test]
fn a_file_that_is_deleted_is_written_again_unasked() {
    let top = tempfile::tempdir().unwrap();
    let directory = top.path().join("state");
    let (store, _) = started(&directory);
    save(&store, 7);

    fs::remove_dir_all(&directory).unwrap();

    let is_back = |slot: &Slot| slot.busy_since.is_none() && directory.join(NAME).exists();
    drop(store.shared.wait_until(Duration::from_mins(1), is_back));
    drop(store);
    assert_eq!(started(&directory).1, [7]);
}

#[test]
fn a_draft_that_was_left_is_neither_read_nor_followed() {
    let directory = tempfile::tempdir().unwrap();
    let victim = directory.path().join("victim");
    fs::write(&victim, "precious").unwrap();
    symlink(&victim, directory.path().join("state.json.new")).unwrap();

    let (store, _) = started(directory.path());
    save(&store, 7);

    assert_eq!(
        (store.problem(), fs::read_to_string(victim).unwrap()),
        (None, "precious".into())
    );
}

#[test]
fn a_file_that_another_user_can_have_written_is_neither_believed_nor_written_over() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join(NAME);
    let bytes = Body::of(state(7)).unwrap().stamped(stamp()).unwrap();
    fs::write(&file, &bytes).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();

    let (store, earlier) = started(directory.path());
    save(&store, 8);

    assert!(earlier.is_empty() && store.problem().unwrap().contains("only root"));
    assert_eq!(fs::read(&file).unwrap(), bytes);
}

#[test]
fn a_file_that_is_read_late_is_given_before_anything_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join(NAME);
    fs::create_dir(&file).unwrap();
    let (store, _) = started(directory.path());
    fs::remove_dir(&file).unwrap();
    let bytes = Body::of(state(7)).unwrap().stamped(stamp()).unwrap();
    fs::write(&file, &bytes).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();

    store.save(state(8), false);
    drop(
        store
            .shared
            .wait_until(Duration::from_mins(1), |slot| slot.problem.is_none()),
    );

    assert_eq!(fs::read(&file).unwrap(), bytes);
    assert!(store.take_earlier().unwrap().0.live.risks.contains_key(&7));
}

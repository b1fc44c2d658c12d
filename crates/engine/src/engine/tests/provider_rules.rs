//! What the engine sends to a provider, and what it makes of answers that no sound one gives.

use super::Fixture;
use super::fake::Fake;
use crate::state::Attributes;

fn fixture(fake: &Fake) -> Fixture {
    Fixture { providers: Box::new(fake.clone()), ..Fixture::new() }
}

#[tokio::test]
async fn a_wrong_answer_is_an_error_unless_the_old_sdk_gave_it_and_what_exists_is_kept() {
    // The name, whether it is the old SDK, the error, the stored object's taint, and open intents.
    let table = [
        ("misplans", false, "an invalid plan", None, 0),
        ("misplans", true, "", Some(false), 0),
        ("misapplies", false, "not what it planned", Some(true), 0),
        ("misapplies", true, "", Some(false), 0),
        ("stays unknown", true, "not what it planned", Some(true), 0),
        ("crashes", false, "does not answer", None, 1),
    ];
    for (name, legacy, expected, tainted, intents) in table {
        let fixture = fixture(&Fake { legacy, ..Fake::default() });
        let errors = match fixture
            .plan(&format!(r#"resource "fake_thing" "a" {{ name = "{name}" }}"#))
            .await
        {
            Ok(plan) => fixture.apply(&plan).await.diagnostics,
            Err(errors) => errors,
        };
        let said: String = errors.iter().map(ToString::to_string).collect();
        assert!(
            said.contains(expected) && said.is_empty() == expected.is_empty(),
            "{name}: {said}"
        );
        let state = fixture.state.lock();
        assert_eq!(
            (state.objects.values().next().map(|it| it.tainted), state.intents.len()),
            (tainted, intents),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_write_only_argument_reaches_the_provider_and_never_the_state() {
    let fake = Fake::default();
    let fixture = fixture(&fake);
    let source = r#"terraform {; provider_meta "fake" { agent = "me" }; }; ephemeral "fake_lease" "a" {}
        resource "fake_thing" "a" { secret = ephemeral.fake_lease.a.id }"#;
    fixture.apply(&fixture.plan(source).await.unwrap()).await;
    let state = fixture.state.lock().clone();
    let stored = Attributes::Json(r#"{"id":"1","name":null,"secret":null}"#.into());
    assert!(state.objects.values().map(|object| &object.attributes).eq([&stored]));
    assert!(fixture.plan(source).await.unwrap().is_empty());

    let notes = fake.notes.lock().clone();
    let count = |start: &str| notes.iter().filter(|note| note.starts_with(start)).count();
    assert_eq!([count("open"), count("close")], [3, 3]);
    assert_eq!(count(r#"apply Some("hunter2") Some({"agent": "me"})"#), 1, "{notes:?}");
    assert_eq!(count(r#"read [2,{"arn":"a"}]"#), 1, "the identity comes back: {notes:?}");

    let errors = fixture.plan(&source.replace("secret =", "name =")).await.err().unwrap();
    assert!(errors.to_string().contains("this value is ephemeral"));
}

#[tokio::test]
async fn an_ephemeral_resource_is_renewed_while_the_apply_lasts() {
    let fake = Fake::default();
    let fixture = fixture(&fake);
    let source = r#"ephemeral "fake_lease" "a" {}; resource "fake_thing" "a" {; depends_on = [ephemeral.fake_lease.a]
        provisioner "local-exec" { command = "until [ -e renewed ]\ndo /bin/sleep 0.05\ndone" }; }"#;
    let plan = fixture.plan(source).await.unwrap();
    fake.notes.lock().clear();
    let release = async {
        while !fake.notes.lock().contains(&"renew".into()) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        std::fs::write(fixture.folder.path().join("renewed"), "").unwrap();
    };
    let both = async { tokio::join!(fixture.apply(&plan), release) };
    tokio::time::timeout(std::time::Duration::from_secs(120), both).await.unwrap();
    assert_eq!(fake.notes.lock().last().unwrap(), "close second");
}

#[tokio::test]
async fn an_object_is_imported_by_its_identity() {
    let fixture = fixture(&Fake::default());
    let source = r#"resource "fake_thing" "a" {}; import {; to = fake_thing.a; identity = { arn = "found" }; }"#;
    let plan = fixture.plan(source).await.unwrap();
    assert!(!plan.is_empty());
    assert_eq!(plan.changes[0].before.field("id"), Some(&"found".into()));
}

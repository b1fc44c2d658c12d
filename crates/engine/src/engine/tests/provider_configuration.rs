//! Which account an operation reaches, when a provider takes it from data sources and resources.

use std::sync::Arc;

use super::Fixture;
use super::fake::Fake;
use crate::engine::plan::{Goal, PlanOptions};
use crate::engine::recovery::{Resolution, resolve};
use crate::module::addr::ObjectAddr;
use crate::state::{Edit, Intent, Object, Operation};

const FROM_DATA: &str = r#"try(data.fake_lookup.account[0].id, "")"#;
const FROM_RESOURCE: &str = r#"try(fake_thing.base[0].name, "")"#;
const REFUSAL: &str = "its argument `account` is not known";

/// Manages `other/a`. A new `revision` changes what the data source waits for.
fn source(account: &str, revision: u8) -> String {
    format!(
        r#"resource "fake_thing" "gate" {{ name = "gate{revision}" }}
        resource "fake_thing" "base" {{; count = 1; name = "other"; }}
        data "fake_lookup" "account" {{; count = 1; name = "other"; depends_on = [fake_thing.gate]; }}
        provider "fake" {{; alias = "other"; account = {account}; }}
        resource "fake_thing" "a" {{; provider = fake.other; name = "a"; }}"#
    )
}

fn destroying(refresh: bool) -> PlanOptions {
    PlanOptions { goal: Goal::Destroy, refresh, ..PlanOptions::default() }
}

async fn applied(source: &str) -> (Fixture, Fake) {
    let fake = Fake::default();
    let fixture = Fixture { providers: Box::new(fake.clone()), ..Fixture::new() };
    fixture.apply(&fixture.plan(source).await.unwrap()).await;
    assert!(fake.things.lock().contains("other/a"));
    (fixture, fake)
}

fn take(fixture: &Fixture, address: &str) -> (ObjectAddr, Arc<Object>) {
    let objects = &mut fixture.state.lock().objects;
    let addr = objects.keys().find(|addr| addr.to_string() == address).unwrap().clone();
    objects.remove_entry(&addr).unwrap()
}

#[tokio::test]
async fn a_destroy_reaches_the_account_that_a_data_source_names() {
    // Whether to refresh, whether the state lacks the data source, and whether a plan defers it.
    let table =
        [(true, false, false), (false, false, false), (false, true, false), (true, false, true)];
    let volatile = format!("{FROM_DATA}; tag = timestamp()");
    for (case @ (refresh, is_missing, is_deferred), account) in
        table.into_iter().flat_map(|case| [(case, FROM_DATA), (case, &volatile)])
    {
        let (fixture, fake) = applied(&source(account, 1)).await;
        if is_missing {
            take(&fixture, "data.fake_lookup.account[0]");
        }
        // Without a twin in the caller's own account, a read there says that the object is gone.
        let unmanaged = Vec::from_iter((!is_deferred).then(|| "/a".to_owned()));
        fake.things.lock().extend(unmanaged.clone());
        let source = source(account, 1 + u8::from(is_deferred));
        let plan = fixture.plan_with(&source, destroying(refresh)).await.unwrap();
        assert!(plan.drift.is_empty(), "{case:?}");
        let report = fixture.apply(&plan).await;
        assert!(!report.diagnostics.has_errors(), "{case:?}: {}", report.diagnostics);
        assert_eq!(Vec::from_iter(fake.things.lock().clone()), unmanaged, "{case:?}");
        assert!(fixture.state.lock().is_empty(), "{case:?}");
    }
}

#[tokio::test]
async fn a_destroy_is_refused_when_the_resource_behind_a_provider_is_gone() {
    for refresh in [true, false] {
        let source = source(FROM_RESOURCE, 1);
        let (fixture, _) = applied(&source).await;
        take(&fixture, "fake_thing.base[0]");
        let errors = fixture.plan_with(&source, destroying(refresh)).await.err().unwrap();
        let said = errors.to_string();
        assert!(said.contains(REFUSAL) && said.contains("hashicorp/fake\"].other"), "{said}");
    }
}

#[tokio::test]
async fn an_apply_does_nothing_through_a_provider_with_an_unknown_argument() {
    let source = source(FROM_RESOURCE, 1);
    let (fixture, fake) = applied(&source).await;
    let mut plan = fixture.plan_with(&source, destroying(true)).await.unwrap();
    // No sound plan lacks what its providers need.
    plan.refreshed.push(Edit::Remove(take(&fixture, "fake_thing.base[0]").0));
    plan.changes.retain(|change| change.object.to_string() == "fake_thing.a");
    fake.notes.lock().clear();
    let said = fixture.apply(&plan).await.diagnostics.to_string();
    assert!(said.contains(REFUSAL), "{said}");
    assert!(fake.notes.lock().is_empty() && fixture.state.lock().intents.is_empty());
}

#[tokio::test]
async fn an_adoption_looks_in_the_providers_account_or_nowhere() {
    let volatile = format!("{FROM_DATA}; tag = timestamp()");
    let table = [
        (&*volatile, "data.fake_lookup.account[0]", None),
        (FROM_RESOURCE, "fake_thing.base[0]", Some(REFUSAL)),
    ];
    for (account, missing, refusal) in table {
        let source = source(account, 1);
        let (fixture, _) = applied(&source).await;
        take(&fixture, missing);
        let (object, planned) = take(&fixture, "fake_thing.a");
        let mut state = fixture.state.lock().clone();
        state.edit(Edit::Open(Intent {
            id: uuid::Uuid::new_v4(),
            object: object.clone(),
            operation: Operation::Create,
            planned: Some(planned),
        }));
        let (configuration, id) = (fixture.load(&source).unwrap(), Resolution::Adopt("a".into()));
        let edits = resolve(&configuration, &state, &object, &id, &fixture.context()).await;
        match (edits, refusal) {
            (Ok(edits), None) => assert!(matches!(edits[..], [Edit::Close(_), Edit::Put(..)])),
            (Err(errors), Some(refusal)) if errors.to_string().contains(refusal) => {}
            (other, _) => panic!("{account}: {:?}", other.err().map(|it| it.to_string())),
        }
    }
}

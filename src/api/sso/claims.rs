//! From a provider's claims to a person's name and groups.

use serde_json::Value as Json;
use url::Url;

use crate::report::printable;
use crate::settings::{Principal, Sso};

const MAX_NAME_BYTES: usize = 254;
const MAX_GROUPS_SHOWN: usize = 20;

/// `None` if the claims lack it. An address that nobody has verified could be anyone's.
pub fn name(name_claim: Option<&str>, claims: &Json) -> Option<String> {
    let is_verified = claims["email_verified"] == true || claims["email_verified"] == "true";
    let name = claims[name_claim.or(is_verified.then_some("email"))?].as_str()?;
    // Lower case must not turn another letter, such as the Kelvin sign, into an ASCII one.
    let is_usable = (1..=MAX_NAME_BYTES).contains(&name.len())
        && printable(name) == name
        && name.chars().all(|c| c.is_ascii() || !c.to_lowercase().any(|it| it.is_ascii()));
    is_usable.then(|| name.to_lowercase())
}

/// With an `@`, so that it is no token's name.
pub fn qualified(name: &str, issuer: &str) -> String {
    let host = Url::parse(issuer).ok().and_then(|it| Some(it.host_str()?.to_owned()));
    if name.contains('@') { name.into() } else { format!("{name}@{}", host.unwrap_or_default()) }
}

/// For a person without a name. It cannot pass for an address.
pub fn after_subject(subject: &str, issuer: &str) -> String {
    let escaped =
        percent_encoding::utf8_percent_encode(subject, percent_encoding::NON_ALPHANUMERIC);
    qualified(&format!("sub={escaped}").replace("%2D", "-").replace("%5F", "_"), issuer)
}

/// `None` if the claim is missing. Dots lead into objects, unless a claim has that whole name.
pub fn groups(groups_claim: &str, claims: &Json) -> Option<Vec<String>> {
    let nested = || groups_claim.split('.').try_fold(claims, |it, name| it.get(name));
    let all = match claims.get(groups_claim).or_else(nested)? {
        Json::Array(all) => all.as_slice(),
        one => std::slice::from_ref(one),
    };
    Some(
        all.iter()
            .filter_map(Json::as_str)
            .filter(|it| !it.contains('\0'))
            .map(Into::into)
            .collect(),
    )
}

pub fn no_grant(sso: &Sso, Principal { name, groups, .. }: &Principal) -> String {
    let groups = match &groups[..groups.len().min(MAX_GROUPS_SHOWN)] {
        [] => {
            format!("the identity provider has sent no group in the claim `{}`", sso.groups_claim)
        }
        some => format!("your groups are {}", printable(&some.join(", "))),
    };
    format!("you are `{name}`, and no entry of `sso.grants` is for you: {groups}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_verified_address_or_the_chosen_claim_names_a_person() {
        let cases = [
            (None, json!({ "email": "Ada@x", "email_verified": true }), Some("ada@x")),
            (None, json!({ "email": "ada@x", "email_verified": "true" }), Some("ada@x")),
            (None, json!({ "email": "ada@x", "email_verified": false }), None),
            (None, json!({ "email": "ada@x", "preferred_username": "ada@x" }), None),
            (None, json!({ "email": "\u{212a}im@x", "email_verified": true }), None),
            (Some("upn"), json!({ "upn": "ada@x" }), Some("ada@x")),
            (Some("upn"), json!({ "upn": "a\nb" }), None),
        ];
        for (claim, claims, expected) in cases {
            assert_eq!(name(claim, &claims).as_deref(), expected, "{claims}");
        }
        assert_eq!(qualified("admin", "https://login.test/a"), "admin@login.test");
        assert_eq!(after_subject("ada@x-1", "https://login.test"), "sub=ada%40x-1@login.test");
    }

    #[test]
    fn groups_are_a_list_or_one_text_at_any_depth() {
        let claims = json!({ "groups": ["a", 1], "hd": "x.test", "realm": { "roles": ["b"] }, "https://x.test/g": ["c"] });
        let cases =
            [("groups", "a"), ("hd", "x.test"), ("realm.roles", "b"), ("https://x.test/g", "c")];
        for (claim, expected) in cases {
            assert_eq!(groups(claim, &claims).unwrap(), [expected]);
        }
        assert_eq!(groups("roles", &claims), None);
    }
}

//! Configurations that are beyond a limit only as a whole.

use std::fs;

use super::Fixture;

#[tokio::test]
async fn each_is_refused_by_name() {
    let chain = |first: &str, step: &str, length: usize| {
        let local =
            |at: usize| format!("l{} = {}; ", at + 1, step.replace('X', &format!("local.l{at}")));
        format!("locals {{; l0 = {first}; {}}}", (0..length).map(local).collect::<String>())
    };
    let blocks = |count: usize, text: &str| {
        (0..count).map(|at| text.replace('N', &at.to_string())).collect::<String>()
    };
    let large = chain(r#"[format("%1000000s", "")]"#, "[X, X]", 7) + "; ";
    let remote =
        r#"data "terraform_remote_state" "a" {; backend = "local"; config = { path = "huge" }; }"#;
    let keys = "{ for i, x in flatten([for a in range(201) : range(1000)]) : i => 1 }";
    let cases = [
        (blocks(3, r#"R "aN" { count = 100000 }; "#), "limit of 200000 instances in all"),
        (r#"module "a" {; source = "./many"; count = 1000; }"#.into(), "200000 instances in all"),
        (r#"module "a" { source = "./" }"#.into(), "nested more than 32 deep"),
        (
            format!(
                r#"provider "terraform" {{; alias = "a"; for_each = {keys}; }}; R "a" {{ provider = terraform.a["1"] }}"#
            ),
            "200000 instances in all",
        ),
        (
            format!(
                r#"R "a" {{ count = 1 }}; import {{; for_each = {keys}; to = R.a[each.key]; id = "a"; }}"#
            ),
            "200000 instances in all",
        ),
        (blocks(100, r#"module "aN" { source = "./wide" }; "#), "called more than 10000 times"),
        (remote.into(), "limit of 256 MiB"),
        (r#"module "a" { source = "./large" }"#.into(), "larger than the limit of 16 MiB"),
        (r#"output "a" { value = can(filesha256("huge")) }"#.into(), "limit of 256 MiB"),
        (chain("1", "[X, X]", 40), "larger than the limit of 256 MiB"),
        (chain(r#""ab""#, r#""${X}${X}${X}${X}${X}${X}${X}${X}""#, 40), "limit of 256 MiB"),
        (chain("1", "[X]", 2000), "limit of 512 levels"),
        (large + &blocks(9, r#"output "oN" { value = local.l7 }; "#), "limit of 1024 MiB"),
        (
            chain(r#""./many""#, "X", 70) + r#"; module "a" { source = try(local.l70, "./many") }"#,
            "over 64 locals",
        ),
    ];
    let fixture = Fixture::new();
    let at = |name| fixture.folder.path().join(name);
    for folder in ["many/none", "large", "wide"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    fs::write(at("many/main.tf"), "module \"b\" {\nsource = \"./none\"\ncount = 1000\n}").unwrap();
    fs::write(at("many/none/main.tf"), "").unwrap();
    fs::write(at("wide/main.tf"), blocks(100, "module \"bN\" { source = \"../many/none\" }\n"))
        .unwrap();
    for (name, mib) in [("large/main.tf", 16), ("huge", 256)] {
        fs::File::create(at(name)).unwrap().set_len((mib << 20) + 1).unwrap();
    }
    for (source, limit) in cases {
        let refusal = fixture.plan(&source).await.map(drop).expect_err(limit).to_string();
        assert!(refusal.contains(limit), "{limit}: {refusal}");
    }
    fs::rename(at("large/main.tf"), at("terraform.tfvars")).unwrap();
    let refusal = fixture.plan("").await.map(drop).unwrap_err().to_string();
    assert!(refusal.contains("larger than the limit of 16 MiB"), "{refusal}");
}

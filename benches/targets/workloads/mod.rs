//! The modules that are measured.

/// 25 resources.
pub const AWS: &str = include_str!("aws.tf");

/// The names are relative, so each stack has files of its own.
pub fn files(count: usize) -> String {
    format!(
        r#"resource "local_file" "each" {{
             count    = {count}
             filename = "out/${{count.index}}.txt"
             content  = "This is file ${{count.index}}."
           }}
        "#
    )
}

/// One block of `terraform_data`.
pub fn counted(count: usize) -> String {
    format!(
        "resource \"terraform_data\" \"each\" {{\n  count = {count}\n  input = count.index\n}}\n"
    )
}

/// Blocks of `terraform_data`, in which each but the first of a chain refers to the one before.
pub fn chains(blocks: usize, length: usize) -> String {
    let block = |index: usize| {
        let input = match index % length {
            0 => index.to_string(),
            _ => format!("terraform_data.link{}.id", index - 1),
        };
        crate::support::data(&format!("link{index}"), &input)
    };
    (0..blocks).map(block).collect()
}

/// Each object takes about 4.8 kB of a state file. Only the first has the `version`.
pub fn bulky(count: usize, version: usize) -> String {
    format!(
        r#"resource "terraform_data" "each" {{
  count = {count}
  input = {{
    version = count.index == 0 ? {version} : 0
    tags    = {{ for it in range(16) : "tag-${{it}}" => sha256("${{count.index}} ${{it}}") }}
    text    = join("", [for it in range(5) : sha512("${{count.index}} ${{it}}")])
  }}
}}
"#
    )
}

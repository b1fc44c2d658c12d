//! Rewrites a CLI configuration, which is in HCL 1, into today's syntax.

const BLOCKS: [&str; 4] = ["provider_installation", "credentials", "credentials_helper", "host"];
/// Blocks with quoted keys, which today only an object may have.
const MAPS: [&str; 2] = ["dev_overrides", "services"];
const MAX_DEPTH: usize = 16;

/// Leaves out the settings that we do not use. Lines keep their numbers until one has to be split.
/// `None` means that the text is not understood.
pub fn modernise(text: &str) -> Option<String> {
    let mut rewriter = Rewriter { rest: text.trim_start_matches('\u{feff}'), out: String::new() };
    rewriter.body(0, false)?;
    Some(rewriter.out)
}

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Rewriter<'a> {
    /// Passes blanks and comments, and keeps their line breaks in `breaks`.
    fn token(&mut self, breaks: &mut String) -> Option<&'a str> {
        loop {
            let text = self.rest;
            let Some(first) = text.chars().next() else { return Some("") };
            let is_comment = ["#", "//", "/*"].iter().any(|mark| text.starts_with(mark));
            let length = match first {
                '/' if text.starts_with("/*") => text.find("*/")? + 2,
                _ if is_comment => text.find('\n').unwrap_or(text.len()),
                '"' => {
                    let mut escaped = true;
                    1 + text.find(|next| {
                        let ends = next == '"' && !escaped;
                        escaped = next == '\\' && !escaped;
                        ends
                    })?
                }
                '<' => {
                    let mark = text.lines().next()?.trim_start_matches(['<', '-']);
                    let lines = || text.split_inclusive('\n');
                    let last = lines().position(|line| line.trim() == mark)?;
                    lines().take(last + 1).map(str::len).sum()
                }
                _ if is_word(first) => text.find(|next| !is_word(next)).unwrap_or(text.len()),
                _ => first.len_utf8(),
            };
            let token;
            (token, self.rest) = text.split_at_checked(length)?;
            if !is_comment && !first.is_whitespace() {
                return Some(token);
            }
            breaks.extend(token.matches('\n'));
        }
    }

    fn next(&mut self) -> Option<&'a str> {
        self.token(&mut String::new())
    }

    /// The next token, which starts a line.
    fn next_on_new_line(&mut self) -> Option<&'a str> {
        let mut breaks = String::new();
        let mut token = self.token(&mut breaks)?;
        if token == "," {
            token = self.token(&mut breaks)?;
        }
        let must_split = breaks.is_empty() && !self.out.is_empty();
        self.out += if must_split { "\n" } else { &breaks };
        Some(token)
    }

    /// Goes up to the closing brace, or at depth 0 to the end.
    fn body(&mut self, depth: usize, is_map: bool) -> Option<()> {
        loop {
            let key = self.next_on_new_line()?;
            if key == if depth == 0 { "" } else { "}" } {
                self.out += key;
                return Some(());
            }
            if !is_scalar(key) || depth > MAX_DEPTH {
                return None;
            }
            let (name, start) = (key.trim_matches('"'), self.out.len());
            self.out += &if is_map { format!("\"{name}\"") } else { name.to_owned() };
            let mut token = self.next()?;
            while is_scalar(token) {
                self.out += &format!(" \"{}\"", token.trim_matches('"'));
                token = self.next()?;
            }
            match token {
                "=" => token = self.next()?,
                "{" => {}
                _ => return None,
            }
            if token == "{" && !is_map && !MAPS.contains(&name) {
                self.out += " {";
                let (inside, line_end) = (self.out.len(), self.rest.find('\n'));
                let length_left = self.rest.len();
                self.body(depth + 1, false)?;
                // A block with one argument may stay on its line.
                let body = self.out.split_off(inside);
                let was_one_line = line_end.is_none_or(|end| length_left - self.rest.len() <= end);
                let stays = was_one_line
                    && body.matches('\n').count() <= 2
                    && !body.contains(" {\n")
                    && !body.contains(" { ");
                self.out += &if stays { body.replace('\n', " ") } else { body };
            } else {
                self.out += " = ";
                self.value(token, depth + 1)?;
            }
            if depth == 0 && !BLOCKS.contains(&name) {
                let unused = self.out.split_off(start);
                self.out.extend(unused.matches('\n'));
            }
        }
    }

    fn value(&mut self, token: &str, depth: usize) -> Option<()> {
        self.out += token;
        match token {
            "{" => self.body(depth, true),
            "[" if depth <= MAX_DEPTH => loop {
                let mut breaks = String::new();
                let token = self.token(&mut breaks)?;
                self.out += &breaks;
                match token {
                    "," => self.out += token,
                    "]" => {
                        self.out += token;
                        return Some(());
                    }
                    _ => self.value(token, depth + 1)?,
                }
            },
            _ => (is_scalar(token) || token.starts_with("<<")).then_some(()),
        }
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || "_-.".contains(character)
}

fn is_scalar(token: &str) -> bool {
    token.starts_with(|first| first == '"' || is_word(first))
}

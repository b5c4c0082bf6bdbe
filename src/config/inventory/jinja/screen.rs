//! Keeps a template to the part of Jinja whose memory can be bounded.
//!
//! Fuel counts instructions, but one instruction can double a string or repeat it a million times. So
//! statements that bind a name are refused, and `*` is made to take only numbers.

use crate::base::error::Problem;

const MAX_CODE_TOKENS: usize = 500;
const MAX_BRACKETS: usize = 8;
const STATEMENTS: [&str; 4] = ["if", "elif", "else", "endif"];
/// The words that end an operand.
const OPERATORS: [&str; 7] = ["and", "or", "if", "else", "in", "not", "is"];

pub struct Screened<'a> {
    pub source: String,
    /// Every word of the code, as often as it occurs. The variables are among them.
    pub names: Vec<&'a str>,
    tags: usize,
}

impl Screened<'_> {
    /// The code of a template that is one `{{ }}` and nothing more, and so keeps its value's type.
    pub fn lone_expression(&self) -> Option<&str> {
        let code = self.source.trim_end_matches('\n').strip_prefix("{{")?.strip_suffix("}}")?;
        let code = code.strip_prefix('-').unwrap_or(code);
        (self.tags == 1 && !code.trim().is_empty()).then(|| code.strip_suffix('-').unwrap_or(code))
    }
}

pub fn screen(template: &str) -> Result<Screened<'_>, Problem> {
    let mut screened = Screened { source: String::new(), names: Vec::new(), tags: 0 };
    let mut tokens_left = MAX_CODE_TOKENS;
    let mut rest = template;
    while let Some(start) = ["{{", "{%", "{#"].iter().filter_map(|open| rest.find(open)).min() {
        let (text, tag) = rest.split_at(start + 2);
        screened.source.push_str(text);
        screened.tags += 1;
        let first_word = tag.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).unwrap_or_default();
        rest = match text.chars().last() {
            Some('#') => screened.copy_until(tag, "#}"),
            Some('%') if first_word == "raw" => screened.copy_until(tag, "endraw"),
            Some('%') if !STATEMENTS.contains(&first_word) => {
                let problem =
                    Problem::new(format!("its template uses {{% {first_word} %}}, and upi takes only {{% if %}}"));
                return Err(problem.hint("write the value out, or use filters such as map and join"));
            }
            Some('%') => screened.copy_code(tag, "%}", &mut tokens_left)?,
            _ => screened.copy_code(tag, "}}", &mut tokens_left)?,
        };
    }
    screened.source.push_str(rest);
    Ok(screened)
}

impl<'a> Screened<'a> {
    fn copy_until(&mut self, text: &'a str, end: &str) -> &'a str {
        let (skipped, rest) = text.split_at(text.find(end).unwrap_or(text.len()));
        self.source.push_str(skipped);
        rest
    }

    /// Copies code up to `end`, with `|number` after both operands of each `*`.
    fn copy_code(&mut self, mut rest: &'a str, end: &str, tokens_left: &mut usize) -> Result<&'a str, Problem> {
        let mut depth = 0_usize;
        // The bracket depth of each right operand that has not ended yet.
        let mut operands: Vec<usize> = Vec::new();
        let mut after_value = false;
        while let Some(token) = next_token(rest) {
            let ends_tag = depth == 0 && rest.starts_with(end);
            let is_word = token.starts_with(|c: char| c.is_alphanumeric() || c == '_');
            let is_blank = token.trim().is_empty();
            let continues = is_blank || [".", "|", "(", "[", "**"].contains(&token);
            if operands.last() == Some(&depth) && after_value && !continues {
                operands.pop();
                self.source.push_str("|number ");
            }
            if ends_tag {
                break;
            }
            match token {
                "*" => {
                    self.source.push_str("|number");
                    operands.push(depth);
                }
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth = depth.saturating_sub(1),
                _ if is_word => self.names.push(token),
                _ => {}
            }
            if !is_blank {
                after_value = (is_word && !OPERATORS.contains(&token)) || token.starts_with([')', ']', '}', '"', '\'']);
                *tokens_left = tokens_left.saturating_sub(1);
            }
            if depth > MAX_BRACKETS || *tokens_left == 0 {
                return Err(Problem::new(format!(
                    "its template is past the limit of {MAX_CODE_TOKENS} words and signs, or {MAX_BRACKETS} levels of brackets"
                )));
            }
            // Python takes a no-break space as a space.
            self.source.push_str(if is_blank { " " } else { token });
            rest = rest.split_at(token.len()).1;
        }
        Ok(rest)
    }
}

/// A word or number, a string in quotes, `**`, or one character.
fn next_token(code: &str) -> Option<&str> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let first = code.chars().next()?;
    let length = match first {
        '"' | '\'' => {
            let mut escaped = false;
            let closing = code.char_indices().skip(1).find(|&(_, c)| {
                let closes = c == first && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            });
            closing.map_or(code.len(), |(index, _)| index + 1)
        }
        '*' if code.starts_with("**") => 2,
        _ if in_word(first) => code.find(|c| !in_word(c)).unwrap_or(code.len()),
        _ => first.len_utf8(),
    };
    code.get(..length)
}

//! `#pragma pack`.

use routine::Origin;

use crate::refusal::{Outcome, refuse};
use crate::syntax::lexer::{Kind, Token};

/// The largest alignment of a member, or none for its own. The others have been pushed.
#[derive(Default)]
pub(super) struct Packing {
    pub limit: Option<u32>,
    pushed: Vec<Option<u32>>,
}

impl Packing {
    /// `arguments` is what follows `pack`.
    pub fn follow(&mut self, arguments: &str) {
        let words: Vec<_> = arguments.split(['(', ',', ')']).map(str::trim).collect();
        let number = words.iter().find_map(|word| word.parse().ok());
        let kept = if words.contains(&"push") {
            self.pushed.push(self.limit);
            self.limit
        } else {
            words.contains(&"pop").then(|| self.pushed.pop()).flatten().flatten()
        };
        self.limit = number.or(kept).filter(|&limit| limit != 0);
    }
}

/// Gives each struct and union that the code defines the attribute that means the same.
pub(super) fn apply(limit: Option<u32>, code: Vec<Token>) -> Outcome<Vec<Token>> {
    let Some(limit) = limit else { return Ok(code) };
    let mut packed = Vec::new();
    for (index, token) in code.iter().enumerate() {
        packed.push(token.clone());
        let is_record = matches!(&token.kind, Kind::Word(word) if word == "struct" || word == "union");
        if is_record && code[index..].iter().take(3).any(|next| next.kind == Kind::Mark("{")) {
            packed.extend(attribute(limit, token.origin)?.map(|kind| Token::new(kind, token.origin)));
        }
    }
    Ok(packed)
}

fn attribute(limit: u32, origin: Origin) -> Outcome<[Kind; 6]> {
    if limit != 1 {
        let help = "use `#pragma pack(1)`, and write the padding as fields";
        return refuse(origin, format!("`#pragma pack({limit})` is not supported"), help);
    }
    let [open, close] = ["(", ")"].map(Kind::Mark);
    Ok([Kind::Word("__attribute__".into()), open.clone(), open, Kind::Word("packed".into()), close.clone(), close])
}

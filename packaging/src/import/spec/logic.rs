//! Works a piece of a spec out for every choice of the switches that it asks about.

use crate::manifest::{Condition, Fact, Literal};

/// A line that asks about more than 10 switches at once is given up.
const MAX_OUTCOMES: usize = 1024;

/// Answers questions about facts, and remembers what it had to guess.
pub struct Oracle<'a> {
    context: &'a Condition,
    guesses: Vec<Literal>,
}

impl Oracle<'_> {
    pub fn ask(&mut self, fact: &Fact) -> bool {
        let certain = self.context.terms.iter().filter(|term| term.len() == 1).flatten();
        let mut known = certain.chain(&self.guesses);
        let is_other_arch =
            |it: &Literal| it.holds && matches!((&it.fact, fact), (Fact::Arch(a), Fact::Arch(b)) if a != b);
        if let Some(it) = known.find(|it| it.fact == *fact || is_other_arch(it)) {
            return it.holds && it.fact == *fact;
        }
        self.guesses.push(Literal { fact: fact.clone(), holds: false });
        false
    }

    pub fn holds(&mut self, when: &Condition) -> bool {
        when.terms.iter().all(|term| term.iter().any(|it| self.ask(&it.fact) == it.holds))
    }
}

/// Each different result of `work` where `context` holds, with the condition for it.
pub fn outcomes<T: PartialEq>(
    context: &Condition,
    mut work: impl FnMut(&mut Oracle) -> Result<T, String>,
) -> Result<Vec<(Condition, T)>, String> {
    let (mut pending, mut leaves, mut results) = (vec![Vec::new()], Vec::new(), Vec::new());
    while let Some(guesses) = pending.pop() {
        let (given, mut oracle) = (guesses.len(), Oracle { context, guesses });
        let result = work(&mut oracle)?;
        let guesses = oracle.guesses;
        for count in given..guesses.len() {
            pending.push([&guesses[..count], &[Literal { holds: true, ..guesses[count].clone() }]].concat());
        }
        let number = results.iter().position(|it| *it == result).unwrap_or(results.len());
        results.extend((number == results.len()).then_some(result));
        leaves.push((guesses, number));
        if leaves.len() > MAX_OUTCOMES {
            return Err("it depends on too many switches at once".into());
        }
    }
    // A result comes about unless the guesses of another all hold.
    let condition = |number: usize| {
        let others = leaves.iter().filter(|leaf| leaf.1 != number);
        let denial = |guesses: &[Literal]| {
            guesses.iter().map(|it| Literal { holds: !it.holds, ..it.clone() }).collect()
        };
        simplified(others.map(|leaf| denial(&leaf.0)).collect())
    };
    Ok(results.into_iter().enumerate().map(|(number, result)| (condition(number), result)).collect())
}

/// Drops the terms that another implies, and the literals that another makes useless.
fn simplified(mut terms: Vec<Vec<Literal>>) -> Condition {
    loop {
        let pairs =
            (0..terms.len()).flat_map(|a| (0..terms.len()).map(move |b| (a, b))).filter(|(a, b)| a != b);
        let step = pairs.into_iter().find_map(|(a, b)| {
            let mut missing = terms[a].iter().filter(|it| !terms[b].contains(it));
            match (missing.next(), missing.next()) {
                (None, _) => Some((b, None)),
                (Some(one), None) => Some((b, Some(terms[b].iter().position(|it| it.fact == one.fact)?))),
                _ => None,
            }
        });
        match step {
            Some((term, Some(literal))) => drop(terms[term].remove(literal)),
            Some((term, None)) => drop(terms.remove(term)),
            None => return Condition { terms, offset: 0 },
        }
    }
}

/// What `inner` says beyond `outer`.
pub fn beyond(inner: &Condition, outer: &Condition) -> Condition {
    Condition {
        terms: inner.terms.iter().filter(|term| !outer.terms.contains(term)).cloned().collect(),
        offset: 0,
    }
}

#[derive(Clone, PartialEq, PartialOrd)]
enum Value {
    Number(i64),
    Text(String),
}

impl Value {
    fn is_true(&self) -> bool {
        !matches!(self, Self::Number(0)) && *self != Self::Text(String::new())
    }
}

/// The truth of an expression of `%if`, whose macros are expanded.
pub fn evaluate(text: &str) -> Result<bool, String> {
    let mut parser = Parser { rest: text, depth: 0 };
    let value = parser.binary(0).filter(|_| parser.rest.trim().is_empty());
    value.map(|it| it.is_true()).ok_or_else(|| format!("cannot work out `{}`", text.trim()))
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    /// The operators, those that bind least first.
    const LEVELS: [&'static [&'static str]; 5] =
        [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">"], &["+", "-"], &["*", "/"]];

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn binary(&mut self, level: usize) -> Option<Value> {
        let Some(operators) = Self::LEVELS.get(level) else { return self.operand() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|it| self.eat(it)) {
            let right = self.binary(level + 1)?;
            left = Value::Number(match (*operator, &left, &right) {
                ("||", ..) => (left.is_true() || right.is_true()).into(),
                ("&&", ..) => (left.is_true() && right.is_true()).into(),
                ("==", ..) => (left == right).into(),
                ("!=", ..) => (left != right).into(),
                ("<=", ..) => (left <= right).into(),
                (">=", ..) => (left >= right).into(),
                ("<", ..) => (left < right).into(),
                (">", ..) => (left > right).into(),
                ("+", Value::Number(a), Value::Number(b)) => a.checked_add(*b)?,
                ("-", Value::Number(a), Value::Number(b)) => a.checked_sub(*b)?,
                ("*", Value::Number(a), Value::Number(b)) => a.checked_mul(*b)?,
                ("/", Value::Number(a), Value::Number(b)) => a.checked_div(*b)?,
                _ => return None,
            });
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Value> {
        self.depth += 1;
        let value = match () {
            () if self.depth > 64 => None,
            () if self.eat("!") => self.operand().map(|it| Value::Number((!it.is_true()).into())),
            () if self.eat("(") => self.binary(0).filter(|_| self.eat(")")),
            () if self.eat("\"") => self.rest.split_once('"').map(|(text, rest)| {
                self.rest = rest;
                Value::Text(text.to_owned())
            }),
            () => {
                let rest = self.rest.trim_start();
                let word;
                (word, self.rest) = rest.split_at(
                    rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()),
                );
                word.parse()
                    .ok()
                    .map(Value::Number)
                    .or_else(|| (!word.is_empty()).then(|| Value::Text(word.to_owned())))
            }
        };
        self.depth -= 1;
        value
    }
}

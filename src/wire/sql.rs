//! The part of SQL92 that brokers filter by: comparisons, BETWEEN, IN, IS NULL, CONTAINS, STARTSWITH, ENDSWITH, AND,
//! OR and NOT. The mock applies it, and so does a POP member while its broker must not.

use std::cmp::Ordering;

use super::properties;

const NESTING_MAX: usize = 64;
const KEYWORDS: [&str; 7] = ["AND", "OR", "NOT", "BETWEEN", "IN", "IS", "NULL"];

const TEXT_TESTS: [(&str, TextTest); 3] = [
    ("CONTAINS", |value, part| value.contains(part)),
    ("STARTSWITH", |value, part| value.starts_with(part)),
    ("ENDSWITH", |value, part| value.ends_with(part)),
];

type Parsed<T> = Result<T, String>;
type TextTest = fn(&str, &str) -> bool;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    Text(String),
    Whole(i64),
    Decimal(f64),
    Truth(bool),
}

pub(crate) enum Condition {
    Constant(bool),
    /// A property, and how it may relate to a value.
    Compare(String, &'static [Ordering], Literal),
    IsNull(String),
    /// A property, and a text that it must have in some place.
    Has(String, TextTest, String),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

impl Condition {
    pub fn parse(expression: &str) -> Parsed<Condition> {
        let mut parser = Parser { rest: expression.trim_start(), depth: 0 };
        let condition = parser.any()?;
        if parser.rest.is_empty() { Ok(condition) } else { parser.expected("the end") }
    }

    pub fn holds(&self, properties: &[u8]) -> bool {
        self.evaluate(properties) == Ok(Some(true))
    }

    /// Whether a property of the wrong type can fail it.
    pub fn can_fail(&self) -> bool {
        match self {
            // It may stand for a misplaced NOT, which a broker trips over.
            Condition::Constant(truth) => !truth,
            Condition::IsNull(_) | Condition::Has(..) => false,
            Condition::Compare(_, _, literal) => !matches!(literal, Literal::Text(_)),
            Condition::Not(inner) => inner.can_fail(),
            Condition::All(parts) | Condition::Any(parts) => parts.iter().any(Condition::can_fail),
        }
    }

    /// None is SQL's unknown. A property that is not of its literal's type fails the whole expression.
    fn evaluate(&self, stored: &[u8]) -> Result<Option<bool>, WrongType> {
        let combine = |parts: &[Condition], decisive: bool| {
            let mut result = Some(!decisive);
            for part in parts {
                match part.evaluate(stored)? {
                    Some(value) if value == decisive => return Ok(Some(decisive)),
                    Some(_) => {}
                    None => result = None,
                }
            }
            Ok(result)
        };
        Ok(match self {
            Condition::Constant(value) => Some(*value),
            Condition::IsNull(name) => Some(properties::get(stored, name).is_none()),
            Condition::Has(name, test, part) => {
                properties::text(stored, name).map(|value| test(&value, part))
            }
            Condition::Not(inner) => inner.evaluate(stored)?.map(|value| !value),
            Condition::All(parts) => combine(parts, false)?,
            Condition::Any(parts) => combine(parts, true)?,
            Condition::Compare(name, allowed, literal) => match properties::get(stored, name) {
                Some(value) => Some(allowed.contains(&literal.order_of(value).ok_or(WrongType)?)),
                None => None,
            },
        })
    }
}

#[derive(PartialEq)]
struct WrongType;

impl Literal {
    fn order_of(&self, value: &[u8]) -> Option<Ordering> {
        let value = str::from_utf8(value).ok()?;
        match self {
            Literal::Text(text) => Some(value.cmp(text)),
            Literal::Whole(number) => match i32::try_from(*number) {
                Ok(number) => Some(value.parse::<i32>().ok()?.cmp(&number)),
                Err(_) => Some(value.parse::<i64>().ok()?.cmp(number)),
            },
            Literal::Decimal(number) => value.parse::<f64>().ok()?.partial_cmp(number),
            Literal::Truth(truth) => Some(value.eq_ignore_ascii_case("true").cmp(truth)),
        }
    }

    fn as_number(&self) -> Option<f64> {
        match self {
            Literal::Whole(number) => Some(*number as f64),
            Literal::Decimal(number) => Some(*number),
            _ => None,
        }
    }
}

const EQUAL: &[Ordering] = &[Ordering::Equal];
const AT_LEAST: &[Ordering] = &[Ordering::Greater, Ordering::Equal];
const AT_MOST: &[Ordering] = &[Ordering::Less, Ordering::Equal];

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn expected<T>(&self, what: &str) -> Parsed<T> {
        Err(format!("expected {what} at {:?}", self.rest.chars().take(40).collect::<String>()))
    }

    fn skip(&mut self, len: usize) {
        self.rest = self.rest[len..].trim_start();
    }

    fn word(&self) -> &'a str {
        let end = self.rest.find(|next: char| !next.is_ascii_alphanumeric() && !"_$.-".contains(next));
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    /// Consumes a keyword or symbol, if it is next.
    fn eat(&mut self, token: &str) -> bool {
        let is_word = token.starts_with(char::is_alphabetic);
        let found =
            if is_word { self.word().eq_ignore_ascii_case(token) } else { self.rest.starts_with(token) };
        if found {
            self.skip(token.len());
        }
        found
    }

    fn require(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.expected(token) }
    }

    fn list<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn any(&mut self) -> Parsed<Condition> {
        self.list("OR", |parser| parser.list("AND", Self::term).map(Condition::All)).map(Condition::Any)
    }

    fn term(&mut self) -> Parsed<Condition> {
        self.depth += 1;
        if self.depth > NESTING_MAX {
            return Err(format!("the filter is nested deeper than {NESTING_MAX}"));
        }
        let condition = if self.eat("NOT") {
            match ["", "NOT", "TRUE", "FALSE"].iter().any(|word| word.eq_ignore_ascii_case(self.word())) {
                true => Condition::Not(Box::new(self.term()?)),
                // A broker binds it tighter than a comparison, which then matches nothing.
                false => self.predicate().map(|_| Condition::Constant(false))?,
            }
        } else if self.eat("(") {
            let inner = self.any()?;
            self.require(")")?;
            inner
        } else if let Some(truth) = self.truth() {
            Condition::Constant(truth)
        } else {
            self.predicate()?
        };
        self.depth -= 1;
        Ok(condition)
    }

    fn predicate(&mut self) -> Parsed<Condition> {
        let name = self.word();
        let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || "_$".contains(first));
        if !starts_well
            || name.contains(['.', '-'])
            || KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(name))
        {
            return self.expected("a property's name");
        }
        self.skip(name.len());
        let compare = |allowed, literal| Condition::Compare(name.into(), allowed, literal);
        let is = self.eat("IS");
        let negated = self.eat("NOT");
        let condition = if is {
            self.require("NULL")?;
            Condition::IsNull(name.into())
        } else if self.eat("BETWEEN") {
            let low = self.number()?;
            self.require("AND")?;
            let high = self.number()?;
            if !negated && low.as_number() > high.as_number() {
                return Err("the bounds of BETWEEN are reversed".into());
            }
            Condition::All(vec![compare(AT_LEAST, low), compare(AT_MOST, high)])
        } else if self.eat("IN") {
            self.require("(")?;
            let choices = self.list(",", |parser| Ok(compare(EQUAL, parser.text()?)))?;
            self.require(")")?;
            Condition::Any(choices)
        } else if let Some((_, test)) = TEXT_TESTS.into_iter().find(|test| self.eat(test.0)) {
            Condition::Has(name.into(), test, self.quoted()?)
        } else if negated {
            return self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH");
        } else if self.eat("=") {
            compare(EQUAL, self.literal()?)
        } else if self.eat("<>") {
            compare(&[Ordering::Less, Ordering::Greater], self.literal()?)
        } else {
            let orders =
                [(">=", AT_LEAST), ("<=", AT_MOST), (">", &[Ordering::Greater]), ("<", &[Ordering::Less])];
            match orders.into_iter().find(|order| self.eat(order.0)) {
                Some((_, allowed)) => compare(allowed, self.number()?),
                None => return self.expected("a comparison"),
            }
        };
        Ok(if negated { Condition::Not(Box::new(condition)) } else { condition })
    }

    fn literal(&mut self) -> Parsed<Literal> {
        match self.truth() {
            Some(truth) => Ok(Literal::Truth(truth)),
            None if self.rest.starts_with('\'') => self.text(),
            None => self.number(),
        }
    }

    fn truth(&mut self) -> Option<bool> {
        [("TRUE", true), ("FALSE", false)].into_iter().find(|word| self.eat(word.0)).map(|word| word.1)
    }

    fn number(&mut self) -> Parsed<Literal> {
        let word = self.word();
        // Brokers refuse 0.0.
        let decimal = || word.parse().ok().filter(|number: &f64| number.is_normal()).map(Literal::Decimal);
        let Some(number) = word.parse().ok().map(Literal::Whole).or_else(decimal) else {
            return self.expected("a number");
        };
        self.skip(word.len());
        Ok(number)
    }

    fn text(&mut self) -> Parsed<Literal> {
        self.quoted().map(Literal::Text)
    }

    /// A quote inside a text is written twice.
    fn quoted(&mut self) -> Parsed<String> {
        let mut pieces = Vec::new();
        while let Some((piece, rest)) = self.rest.strip_prefix('\'').and_then(|open| open.split_once('\'')) {
            pieces.push(piece);
            self.rest = rest;
        }
        if pieces.is_empty() {
            return self.expected("a text in single quotes");
        }
        self.skip(0);
        Ok(pieces.join("'"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_holds_only_when_it_is_known_to_be_true() {
        let stored = b"a\x015\x02name\x01it's\x02paid\x01true\x02";
        for (expression, expected) in [
            ("a = 5 and name = 'it''s'", true),
            ("a>5 OR a<=4.5", false),
            ("a BETWEEN -1 AND 5 AND paid = TRUE", true),
            ("a NOT BETWEEN 1 AND 9 OR name NOT IN ('x', 'it''s')", false),
            ("a = 1 AND a = 2 OR a <> 3", true),
            ("missing IS NULL AND a IS NOT NULL", true),
            ("NOT (missing = 1)", false),
            ("missing = 1 OR TRUE", true),
            ("name > 1 OR TRUE", false),
            ("NOT a = 1", false),
            ("name CONTAINS 't' AND name NOT STARTSWITH 't' AND name ENDSWITH 's'", true),
        ] {
            assert_eq!(Condition::parse(expression).unwrap().holds(stored), expected, "{expression}");
        }
    }

    #[test]
    fn a_malformed_condition_is_refused() {
        let deep = "(".repeat(100_000);
        for expression in
            ["", "a >", "a == 1", "a > 'x'", "a = 'x", "(a = 1", "a IN (1)", "a = 1 b", "订单", &deep]
        {
            assert!(Condition::parse(expression).is_err(), "{expression}");
        }
    }
}

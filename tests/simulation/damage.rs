//! Damages a reply's body. A change in its draws changes what each seed plays.

use fastrand::Rng;

pub const NUMBERS: [i64; 12] =
    [0, 1, -1, 91, 255, 1025, 1 << 24, i32::MAX as i64, i32::MIN as i64, (1 << 62) - 1, i64::MAX, i64::MIN];
const WORDS: [&str; 24] = [
    "{", "}", "[", "]", "\"", "\\", ":", ",", ";", "=", ".", "@", "#", "||", " ", "\r\n", "\u{1}", "\u{2}",
    "\u{feff}", "İ", "𝄞", "null", "1e999", "NaN",
];

pub fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..1 << random.u8(..3) {
        let at = random.usize(..=bytes.len());
        let near = at..bytes.len().min(at + (1 << random.u8(..6)));
        let number = NUMBERS[random.usize(..NUMBERS.len())];
        let (replaced, new) = match random.u8(..8) {
            0 => (at..bytes.len(), Vec::new()),
            1 => (near, Vec::new()),
            2 => (at..at, bytes[near].repeat(1 << random.u8(..8))),
            3 => (at..at, WORDS[random.usize(..WORDS.len())].into()),
            4 => {
                let start = (at..bytes.len()).find(|at| bytes[*at].is_ascii_digit()).unwrap_or(at);
                let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (start..start + digits, number.to_string().into())
            }
            kind => {
                let len = if kind == 5 { 1 << random.u8(1..4) } else { 1 };
                let value = if kind == 5 { number } else { random.i64(..) };
                (at..bytes.len().min(at + len), value.to_be_bytes()[8 - len..].into())
            }
        };
        bytes.splice(replaced, new);
    }
}

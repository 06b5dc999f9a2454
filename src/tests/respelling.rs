//! Fuzzes the text handling that stands in front of MLIR's parser.

use fastrand::Rng;

use crate::mlir::source::Source;
use crate::mlir::source::respell::respell;

const VALID: &str = r#"// hop.matmul %A, "in a comment" – привет
#tiled = affine_map<(i, j, k) -> (i floordiv 2, j, k, i)>
func.func @f(%A: memref<4x4xf32>, %B: memref<4x4xf32>, %C: memref<4x4xf32>) attributes {note = "hop.matmul %A \" {"} {
  hop.matmul %A, %B, %C { M_C = 2 : i32, other = {schedule = 1} } : (memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>)
  hop.matmul(%A, %B, %C) { schedule = (d0, d1, d2)-> (d2 floordiv 2, d0, d1, d2) }
    : (memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>)
  "hop.matmul"(%A, %B, %C) {schedule = #tiled} : (memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>) -> ()
  return
}
"#;

const PIECES: &[&str] = &[
    "hop.matmul",
    "\"hop.matmul\"",
    "schedule",
    "=",
    "(",
    ")",
    "{",
    "}",
    "<",
    ">",
    "->",
    ":",
    ",",
    "%A",
    "%0#1",
    "\"",
    "\\",
    "//",
    "\n",
    "\r\n",
    " ",
    "é",
    "\u{feff}",
    "#",
    "-",
    "0",
    "?",
];

fn mutant(random: &mut Rng) -> Vec<u8> {
    let mut bytes = VALID.as_bytes().to_vec();
    for _ in 0..random.usize(1..5) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..12)).min(bytes.len());
        match random.u8(..12) {
            0 => bytes.truncate(start),
            1 => bytes.insert(start, random.u8(..)),
            2..=4 => _ = bytes.drain(start..end),
            5 => _ = bytes.splice(start..start, bytes[start..end].to_vec()),
            _ => _ = bytes.splice(start..start, PIECES[random.usize(..PIECES.len())].bytes()),
        }
    }
    bytes
}

#[test]
fn comments_and_strings_keep_their_text() {
    let respelled = respell(VALID).text;
    assert!(respelled.lines().take(3).eq(VALID.lines().take(3)));
    assert_eq!(respelled.matches("\"hop.matmul\"(").count(), 3);
    assert_eq!(respell(&respelled).text, respelled);
    Source::decode("valid", VALID.as_bytes()).unwrap().parse(&Default::default()).unwrap();
}

#[test]
fn any_text_parses_or_gets_an_error_inside_the_file() {
    let mut accepted = 0;
    for seed in super::seeds(0..20_000) {
        let bytes = mutant(&mut Rng::with_seed(seed));
        let text = String::from_utf8_lossy(&bytes);

        // Each byte of the source is still there, and its new column leads back to it.
        let respelled = respell(&text);
        assert_eq!(respelled.text.split('\n').count(), text.split('\n').count(), "seed {seed}");
        for (at, (old, new)) in text.split('\n').zip(respelled.text.split('\n')).enumerate() {
            let origin = |column: usize| respelled.original_column(at + 1, column + 1);
            let kept =
                new.bytes().enumerate().filter(|(column, _)| origin(*column) != origin(column + 1));
            assert!(kept.map(|(_, byte)| byte).eq(old.bytes()), "seed {seed}");
        }

        let outcome =
            Source::decode("mutant", &bytes).and_then(|source| source.parse(&Default::default()));
        let error = outcome.as_ref().err().and_then(|failed| failed.0.first().cloned());
        assert_eq!(outcome.is_ok(), error.is_none(), "seed {seed}");
        if let Some(error) = error {
            let position =
                error.position.unwrap_or_else(|| panic!("seed {seed}: {}", error.message));
            let lines = text.replace("\r\n", "\n");
            let line = lines.split(['\n', '\r']).nth(position.line - 1);
            assert!(
                position.file == "mutant"
                    && line.is_some_and(|line| position.column <= line.len() + 1),
                "seed {seed}: {position} in\n{text}"
            );
        }
        accepted += usize::from(outcome.is_ok());
    }
    assert!(accepted > 0, "the mutations are too harsh to reach past the parser");
}

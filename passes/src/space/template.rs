//! Text with knobs in it.

use std::fmt;
use std::str::FromStr;

use crate::schedule::statements;
use crate::te::{TextError, check_version};

/// A line in which a knob has this value is left out.
pub const NONE: &str = "none";

const MAX_KNOBS: usize = 4096;

/// Names that are set together.
#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    pub names: Vec<String>,
    /// Each has a value for each name. A value may refer to earlier knobs.
    pub choices: Vec<Vec<String>>,
    /// The choices from which a search starts, one for each of its starting points.
    pub starts: Vec<usize>,
}

/// The number of a choice for each knob.
pub type Config = Vec<usize>;

/// ```
/// use hopt_passes::space::Template;
///
/// let text = "knob rows, columns = 6, 16 | 4, 24
///             knob ku = none | 4
///             tile C i $rows j $columns
///             unroll C k $ku";
/// let template: Template = text.parse()?;
/// assert_eq!(template.fill(&[1, 0]), "tile C i 4 j 24\n");
/// # Ok::<(), hopt_passes::te::TextError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    /// How it was derived.
    pub title: String,
    pub knobs: Vec<Knob>,
    pub lines: Vec<String>,
}

fn is_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// `text` with each `$name` replaced. Fails with a name that has no value.
fn expand<'a>(text: &'a str, value: impl Fn(&str) -> Option<&'a str>) -> Result<String, &'a str> {
    let mut pieces = text.split('$');
    let mut out = pieces.next().unwrap_or("").to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.split_at(piece.find(|letter| !is_letter(letter)).unwrap_or(piece.len()));
        out += value(name).ok_or(name)?;
        out += rest;
    }
    Ok(out)
}

impl Template {
    /// Adds a knob whose names are made from `names`, and returns how lines refer to those.
    pub fn tuple(
        &mut self,
        mut names: Vec<String>,
        mut choices: Vec<Vec<String>>,
        starts: &[usize],
    ) -> Vec<String> {
        if choices.len() == 1 {
            return choices.remove(0);
        }
        for at in 0..names.len() {
            let mut name = names[at].replace(|letter| !is_letter(letter), "_");
            while names[..at].contains(&name)
                || self.knobs.iter().any(|knob| knob.names.contains(&name))
            {
                name.push('_');
            }
            names[at] = name;
        }
        let references = names.iter().map(|name| format!("${name}")).collect();
        self.knobs.push(Knob { names, choices, starts: starts.into() });
        references
    }

    /// The same, for a fixed number of names.
    pub fn knob<const N: usize>(
        &mut self,
        names: [&str; N],
        choices: Vec<[String; N]>,
        starts: &[usize],
    ) -> [String; N] {
        let references = self.tuple(
            names.map(String::from).into(),
            choices.into_iter().map(Vec::from).collect(),
            starts,
        );
        std::array::from_fn(|at| references[at].clone())
    }

    /// The same, for one name.
    pub fn choice(
        &mut self,
        name: &str,
        choices: impl IntoIterator<Item = impl ToString>,
        starts: &[usize],
    ) -> String {
        let [reference] = self.knob(
            [name],
            choices.into_iter().map(|choice| [choice.to_string()]).collect(),
            starts,
        );
        reference
    }

    pub fn starts(&self) -> Vec<Config> {
        let count = self.knobs.iter().map(|knob| knob.starts.len()).max().unwrap_or(0).max(1);
        let choice = |knob: &Knob, start: usize| {
            knob.starts.get(start).or(knob.starts.last()).copied().unwrap_or(0)
        };
        (0..count)
            .map(|start| self.knobs.iter().map(|knob| choice(knob, start)).collect())
            .collect()
    }

    /// How many configurations there are.
    pub fn size(&self) -> f64 {
        self.knobs.iter().map(|knob| knob.choices.len() as f64).product()
    }

    pub fn fill(&self, config: &[usize]) -> String {
        let mut values: Vec<(&str, String)> = Vec::new();
        let fill = |text: &str, values: &[(&str, String)]| {
            let known = |name: &str| {
                values.iter().find(|(other, _)| *other == name).map(|(_, value)| value.as_str())
            };
            expand(text, |name| known(name).filter(|value| *value != NONE)).ok()
        };
        for (knob, choice) in self.knobs.iter().zip(config) {
            for (name, value) in knob.names.iter().zip(&knob.choices[*choice]) {
                values.push((name, fill(value, &values).unwrap_or(NONE.into())));
            }
        }
        self.lines.iter().filter_map(|line| fill(line, &values)).map(|line| line + "\n").collect()
    }

    fn read_knob(&self, text: &str) -> Result<Knob, String> {
        let list =
            |text: &str| text.split(',').map(|item| item.trim().to_owned()).collect::<Vec<_>>();
        let (names, choices) =
            text.split_once('=').ok_or("expected 'knob NAME = CHOICE | CHOICE...'")?;
        let (names, choices): (Vec<String>, Vec<Vec<String>>) =
            (list(names), choices.split('|').map(list).collect());
        let is_new = |name: &&String| {
            !name.is_empty()
                && name.chars().all(is_letter)
                && !self.knobs.iter().any(|knob| knob.names.contains(name))
        };
        if let Some(name) = names.iter().find(|name| !is_new(name)) {
            return Err(format!("'{name:.40}' is not a name, or is that of another knob"));
        }
        if choices
            .iter()
            .any(|choice| choice.len() != names.len() || choice.iter().any(String::is_empty))
        {
            return Err(format!(
                "each choice needs {} values, with commas between them",
                names.len()
            ));
        }
        // Values that repeat each other would grow without bound.
        if choices.iter().flatten().any(|value| value.matches('$').count() > 1)
            || self.knobs.len() == MAX_KNOBS
        {
            return Err(format!(
                "a value may refer to one other knob, and there may be {MAX_KNOBS} knobs"
            ));
        }
        Ok(Knob { names, choices, starts: Vec::new() })
    }
}

impl FromStr for Template {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Template, TextError> {
        let mut template = Template::default();
        for (line, statement) in statements(text) {
            let error = |message| TextError { line, column: 1, message };
            let is_known = |name: &str| {
                template.knobs.iter().any(|knob| knob.names.iter().any(|own| own == name))
            };
            expand(statement, |name| is_known(name).then_some(""))
                .map_err(|name| error(format!("no knob '{name:.40}' is defined above")))?;
            match statement.split_once(char::is_whitespace) {
                Some(("version", stated)) => check_version(stated.trim()).map_err(error)?,
                Some(("knob", rest)) => {
                    template.knobs.push(template.read_knob(rest).map_err(error)?)
                }
                _ => template.lines.push(statement.into()),
            }
        }
        Ok(template)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "# {}", self.title)?;
        for knob in &self.knobs {
            let choices: Vec<String> =
                knob.choices.iter().map(|choice| choice.join(", ")).collect();
            writeln!(out, "knob {} = {}", knob.names.join(", "), choices.join(" | "))?;
        }
        self.lines.iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}

//! The table, CSV and JSON. Scripts parse the first two by column, so their layout is fixed.

use clap::ValueEnum;
use serde_json::json;

use super::cli::{Kind, Operation, Output, Pattern};
use super::meter::Reading;
use super::plan::Planned;

const WIDE_RULE: &str = "+--------------+--------------+------------------------------+---------------------+-----------------------+";
const RULE: &str = "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+";

impl Output {
    /// The box that says which test runs.
    pub fn describe(&self, Planned { test, shape, .. }: &Planned) {
        if self.csv || self.json {
            return;
        }
        let line = |label: &str, value: &dyn ToString| {
            println!("| {:<105}|", format!("{label:<13} {}", value.to_string()))
        };
        println!("+{}+", "-".repeat(RULE.len() - 2));
        let layout = test.classic_layout().and_then(|layout| layout.to_possible_value());
        line("API:", &if test.is_classic() { "protocol layer, on one transport" } else { "protocol layer" });
        line("Test:", &shape.title);
        line("Data layout:", &layout.as_ref().map_or("(automatic)", |layout| layout.get_name()));
        line("Send memory:", &test.memories()[0].name());
        line("Recv memory:", &test.memories()[1].name());
        line("Message size:", &test.size());
        line("Window size:", &shape.window);
        if shape.operation == Operation::ActiveMessage && !test.is_classic() {
            line("AM header size:", &test.header);
        }
    }

    pub fn close_description(&self) {
        if !self.csv && !self.json {
            println!("+{}+", "-".repeat(RULE.len() - 2));
        }
    }

    pub fn heading(&self, headings: &[String], tests: &[Planned]) {
        if self.json {
            return;
        }
        if self.csv {
            let figures = "_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr";
            return println!("{}iterations,{:.1}{figures}", csv_fields(headings), self.rank);
        }
        let floods = tests.iter().any(|Planned { test, shape, .. }| {
            shape.pattern == Pattern::Flood || test.kind == Some(Kind::GetBw)
        });
        let time = if floods { "overhead" } else { "latency" };
        let stage = if self.final_only { "Test" } else { "Stage" };
        println!("{WIDE_RULE}");
        println!(
            "|              |              |{time:>15} (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |"
        );
        println!("{RULE}");
        println!(
            "|{stage:>9}     | # iterations |{:>5.1}%ile | average | overall |  average |  overall |  average  |  overall  |",
            self.rank
        );
        println!("{RULE}");
    }

    pub fn begin(&self, planned: &Planned) {
        if !(self.final_only || self.csv || self.json || planned.names.is_empty()) {
            let name = planned.names.join("/");
            println!("+{name}{}", RULE.get(1 + name.len()..).unwrap_or("+"));
        }
    }

    pub fn progress(&self, planned: &Planned, thread: usize, reading: &Reading) {
        if !self.final_only && !self.json {
            println!("{}", self.row(planned, &format!("[thread {thread}]"), reading));
        }
    }

    pub fn result(&self, planned: &Planned, reading: &Reading, protocol: &str) {
        let Planned { names, test, .. } = planned;
        if self.json {
            let percentiles = [0.0, 50.0, 90.0, 99.0, 99.9, 100.0, self.rank]
                .map(|rank| (rank.to_string(), json!(reading.percentile_us(rank))));
            let result = json!({
                "name": names.join("/"),
                "test": test.kind.map(|kind| kind.name()),
                "size": test.size(),
                "threads": test.threads,
                "iterations": reading.iterations,
                "latency_us": reading.overall.latency_us,
                "percentiles_us": serde_json::Map::from_iter(percentiles),
                "bandwidth_mib_per_s": reading.overall.bandwidth,
                "messages_per_s": reading.overall.messages_per_second,
                "protocol": protocol,
                "verified": test.verify,
            });
            return println!("{result}");
        }
        let label = if self.final_only { format!("{:>10}", names.join("/")) } else { "Final:".into() };
        let row = if test.threads > 1 {
            self.total_row(planned, &label, reading)
        } else {
            self.row(planned, &label, reading)
        };
        if self.protocol && !self.csv { println!("{row}  {protocol}") } else { println!("{row}") }
    }

    fn row(&self, planned: &Planned, label: &str, reading: &Reading) -> String {
        let Reading { recent, overall, .. } = reading;
        let figures = [
            (reading.iterations as f64, 18, 0),
            (reading.percentile_us(self.rank), 11, 3),
            (recent.latency_us, 10, 3),
            (overall.latency_us, 10, 3),
            (recent.bandwidth, 12, 2),
            (overall.bandwidth, 11, 2),
            (recent.messages_per_second, 12, 0),
            (overall.messages_per_second, 12, 0),
        ];
        self.line(planned, label, &figures)
    }

    /// The total of several threads has only the overall columns.
    fn total_row(
        &self,
        planned: &Planned,
        label: &str,
        Reading { iterations, overall, .. }: &Reading,
    ) -> String {
        let figures = [
            (*iterations as f64, 18, 0),
            (overall.latency_us, 30, 3),
            (overall.bandwidth, 23, 2),
            (overall.messages_per_second, 24, 0),
        ];
        self.line(planned, label, &figures)
    }

    /// Each figure has a width and a number of decimals.
    fn line(&self, planned: &Planned, label: &str, figures: &[(f64, usize, usize)]) -> String {
        let texts =
            figures.iter().map(|&(figure, width, decimals)| (format!("{figure:.decimals$}"), width - 1));
        if self.csv {
            return csv_fields(&planned.names) + &texts.map(|(text, _)| text).collect::<Vec<_>>().join(",");
        }
        let group = |text: String| if self.thousands && !text.contains('.') { thousands(text) } else { text };
        texts.fold(format!("{label:<10}"), |line, (text, width)| format!("{line} {:>width$}", group(text)))
    }
}

fn thousands(mut digits: String) -> String {
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Each name, followed by a comma, such that a spreadsheet takes it for text.
fn csv_fields(names: &[String]) -> String {
    let field = |name: &String| {
        let guard = if name.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        match name.contains([',', '"', '\n', '\r']) {
            true => format!("\"{guard}{}\",", name.replace('"', "\"\"")),
            false => format!("{guard}{name},"),
        }
    };
    names.iter().map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_grouped() {
        assert_eq!(
            ["999", "1000", "12345678"].map(|digits| thousands(digits.into())),
            ["999", "1,000", "12,345,678"]
        );
    }

    #[test]
    fn names_stay_text_in_csv() {
        assert_eq!(csv_fields(&["a".into(), "=1+1".into(), "b,\"c".into()]), "a,'=1+1,\"b,\"\"c\",");
    }
}

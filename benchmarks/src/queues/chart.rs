//! The drains as bars. Each provider has a scale of its own.

const WIDTH: usize = 720;
const ROW: usize = 20;
const TITLE_WIDTH: usize = 112;
const BARS_START: usize = 270;
const LONGEST_BAR: f64 = 390.0;

pub struct Panel {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: String,
    pub kind: Kind,
    pub rate: f64,
}

pub enum Kind {
    Limit,
    Ours,
    Peer,
}

pub fn draw(panels: &[Panel]) -> String {
    let heading = "Thousands of messages drained a second. Each provider has its own scale.";
    let (mut y, mut parts) = (2 * ROW, vec![format!(r#"<text x="12" y="24">{heading}</text>"#)]);
    for Panel { title, bars } in panels {
        let fastest = bars.iter().map(|bar| bar.rate).fold(0.0, f64::max);
        parts.push(format!(r#"<text x="12" y="{}" font-weight="bold">{title}</text>"#, y + 12));
        for Bar { name, kind, rate } in bars {
            let (length, line) = (LONGEST_BAR * rate / fastest, y + 12);
            let fill = match kind {
                Kind::Limit => "#9aa3ad",
                Kind::Ours => "#1f6feb",
                Kind::Peer => "#d9822b",
            };
            let (end, thousands) = (BARS_START as f64 + length + 6.0, rate / 1e3);
            let decimals = usize::from(thousands < 100.0);
            parts.extend([
                format!(r#"<text x="{TITLE_WIDTH}" y="{line}">{name}</text>"#),
                format!(
                    r#"<rect x="{BARS_START}" y="{y}" width="{length:.0}" height="15" fill="{fill}"/>"#
                ),
                format!(r#"<text x="{end:.0}" y="{line}">{thousands:.decimals$}</text>"#),
            ]);
            y += ROW;
        }
        y += ROW * 3 / 4;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        parts.join("\n")
    )
}

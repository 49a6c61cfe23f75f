//! Checks that imports run one way, in the order of the table in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What lies in `src` without being a layer.
const ABOVE_ALL: [&str; 4] = ["layers", "lib", "main", "simulation"];

fn documented_order() -> Vec<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|it| !it.starts_with("| Layer |"));
    let rows = rows.take_while(|it| it.starts_with('|'));
    let cells = rows.map(|row| row.split('|').nth(2).unwrap());
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.map(str::to_owned).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().path())
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.is_dir() {
        true => entries(&path).flat_map(sources).collect(),
        false => Vec::from_iter(
            path.extension()
                .is_some_and(|it| it == "rs")
                .then_some(path),
        ),
    }
}

#[test]
fn each_module_imports_only_those_before_it() {
    let order = documented_order();
    let rank = |module: &str| order.iter().position(|it| it == module);
    // Both `crate::api::Gate` and `crate::{api, runtime}`, outside comments.
    let import = Regex::new(r"//.*|crate::(?:(\w+)|\{([^}]*))").unwrap();
    let mut faults = Vec::new();
    for path in entries(&Path::new(ROOT).join("src")) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ABOVE_ALL.contains(&module) {
            continue;
        }
        let own = rank(module).unwrap_or_else(|| panic!("the table lacks {module}"));
        for file in sources(path) {
            let text = fs::read_to_string(&file).unwrap();
            let found = import.captures_iter(&text);
            let lists = found.filter_map(|it| it.get(1).or(it.get(2)));
            let paths = lists.flat_map(|list| list.as_str().split(','));
            let names = paths.filter_map(|path| path.trim().split("::").next());
            let later = names.filter(|name| rank(name) > Some(own));
            faults.extend(later.map(|name| format!("{file:?} imports {name}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

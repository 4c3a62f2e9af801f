//! JUnit XML, for CI systems: a suite for each drill, and a case for each thing that its verdict rests on.

use super::text::{account, markup};
use super::{Check, Report};

pub(super) fn render(reports: &[Report]) -> String {
    let (mut suites, mut all_tests, mut all_failures) = (String::new(), 0, 0);
    for report in reports {
        let mut checks = Vec::from_iter(report.all_checks());
        // A drill that fails must fail a case, also when it never came to check anything.
        checks.push((None, Check::new("the drill passes", report.passed(), account(report))));
        let (tests, failures) = (checks.len(), checks.iter().filter(|(_, check)| !check.held).count());
        let name = markup(&format!("{}.{}", report.drill, report.mode));
        let time = report.timeline.duration_ms as f64 / 1e3;
        suites += &format!("  <testsuite name=\"{name}\" tests=\"{tests}\" failures=\"{failures}\" time=\"{time}\">\n");
        for (phase, Check { what, held, seen }) in checks {
            let (case, seen) = (markup(&format!("{}: {what}", phase.unwrap_or("at the end"))), markup(&seen));
            let outcome = match held {
                true => format!("<system-out>{seen}</system-out>"),
                false => format!("<failure message=\"{seen}\">{seen}</failure>"),
            };
            suites += &format!("    <testcase classname=\"{name}\" name=\"{case}\">{outcome}</testcase>\n");
        }
        suites += "  </testsuite>\n";
        all_tests += tests;
        all_failures += failures;
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuites name=\"highwater drill\" tests=\"{all_tests}\" failures=\"{all_failures}\">\n{suites}</testsuites>\n"
    )
}

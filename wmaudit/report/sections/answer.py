"""The answer in plain words, and the caveats that stand beside it."""

from wmaudit.report import wording
from wmaudit.report.blocks import Paragraph, Section
from wmaudit.report.findings import Findings
from wmaudit.report.tables import scope_note
from wmaudit.results.comparison import Comparison
from wmaudit.results.pairs import content_pairs
from wmaudit.results.verdicts import Contrast

HELPED = "Learning the world helped: {a}, trained on true observations, beats both {baseline} and its placebo {b}."
ON_CONTENT = {
    "better": "True observations did better than wrong ones, but {a} is not shown to beat {baseline}.",
    "worse": "True observations did worse than wrong ones: {a} succeeds less often than its placebo {b}.",
    "equivalent": "True observations made no difference that matters: {a} and its placebo {b} succeed about as often.",
    "inconclusive": "This audit cannot tell whether learning the world helped.",
}
ON_ANY_PAIR = {
    "better": "{a} succeeds more often than {b}.",
    "worse": "{a} succeeds less often than {b}.",
    "equivalent": "{a} and {b} succeed about as often.",
    "inconclusive": "This audit cannot tell whether {a} and {b} differ.",
}
REGIMES = {"list": "With the list of admissible actions", "nolist": "Without the list of admissible actions"}


def section(findings: Findings) -> Section:
    paragraphs = [paragraph for result in findings.results.values() for paragraph in _on_success(findings, result)]
    if not paragraphs:
        paragraphs.append(Paragraph("No episodes have been played, so there is no verdict on task success.", "lead"))
    if text := _on_prediction(findings):
        paragraphs.append(Paragraph(text))
    contrasts = [contrast for result in findings.results.values() for contrast in result.contrasts]
    if contrasts := contrasts + (findings.accuracy.contrasts if findings.accuracy else []):
        paragraphs.append(scope_note(contrasts))
    caveats = [Paragraph(caveat, "caveat") for caveat in findings.caveats]
    data = {"answer": [paragraph.text for paragraph in paragraphs]}
    return Section("The answer", paragraphs + caveats, data, in_summary=True)


def _on_success(findings: Findings, result: Comparison) -> list[Paragraph]:
    where = f"{REGIMES[result.regime]}. " if result.regime and len(findings.results) > 1 else ""
    if not result.contrasts:
        name, k = next(iter(result.conditions)), result.k[0]
        rate = wording.rate_cell(result.conditions[name].pass_at_k[k])
        return [
            Paragraph(f"{where}There is nothing to compare {name} with. Its pass@{k} in percent is {rate}.", "lead")
        ]

    main = next((contrast for contrast in result.contrasts if contrast.primary), result.contrasts[0])
    evidence = wording.sentence([main], result.margin)
    if settle := wording.what_would_settle(main):
        evidence += f" Roughly {settle} would settle it."
    # Whether there is any gain to explain, and whether training on no information gives it too.
    gains = [
        contrast
        for contrast in result.contrasts
        if contrast is not main
        and (contrast.b, contrast.metric) == (findings.settings.baseline, main.metric)
        and contrast.a in (main.a, main.b, "coin")
    ]
    paragraphs = [Paragraph(where + _headline(findings, main, gains), "lead"), Paragraph(evidence)]
    return paragraphs + ([Paragraph(wording.sentence(gains, result.margin))] if gains else [])


def _headline(findings: Findings, main: Contrast, gains: list[Contrast]) -> str:
    on_content = (main.a, main.b) in content_pairs(findings.run.manifest.conditions)
    if main.withheld:
        question = "whether learning the world helped" if on_content else f"{main.a} against {main.b}"
        return f"There is no verdict on {question}: {main.withheld}."
    checked = findings.accuracy and findings.accuracy.contrast(main.a, main.b)
    template = (ON_CONTENT if on_content and checked else ON_ANY_PAIR)[main.verdict]
    # Wrong targets can do harm, so beating them is not yet a gain.
    if template == ON_CONTENT["better"] and any(gain.a == main.a and gain.verdict == "better" for gain in gains):
        template = HELPED
    elif template == ON_CONTENT["better"] and main.b == findings.settings.baseline:
        template = ON_ANY_PAIR["better"]
    scope = " This covers these checkpoints only." if main.scope == "checkpoints" else ""
    return template.format(a=main.a, b=main.b, baseline=findings.settings.baseline) + scope


def _on_prediction(findings: Findings) -> str:
    primary, accuracy = findings.settings.primary, findings.accuracy
    others = dict.fromkeys([primary.b, findings.settings.baseline])
    found = [contrast for other in others if accuracy and (contrast := accuracy.contrast(primary.a, other))]
    sentences = [wording.sentence(found, findings.settings.margin)] if found else []
    on_content = (primary.a, primary.b) in content_pairs(findings.run.manifest.conditions)
    if on_content and not (accuracy and accuracy.contrast(primary.a, primary.b)):
        sentences.append(
            f"Whether {primary.a} learned to predict better than {primary.b} was not measured, "
            "so their contrast says nothing yet about learning the world."
        )
    return " ".join(sentences)

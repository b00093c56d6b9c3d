from gradaudit import check

QUIET = "pass", []


def findings(fn, *inputs, **options):
    """The verdict, with a failure's patterns or else the names of the warnings."""
    result = check(fn, *inputs, **options)
    return result.verdict, result.diagnosis.patterns if result.diagnosis else [each.name for each in result.warnings]

"""Gathers the facts that checks judge.

``examiner`` traces one case, ``run`` holds the results of all cases, and ``subjects`` has what else a check can be
given. Each subpackage answers one kind of question. An analysis that only one check needs stands in that check's file.
"""

"""The names under which the command imports `Rule.parse` and `Rule.wants_limit`."""

from gradclip._rules.base import Rule

parse_rules = Rule.parse
wants_limit = Rule.wants_limit

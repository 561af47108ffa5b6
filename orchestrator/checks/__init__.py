"""The contract's checks, run against whatever a `Target` describes."""

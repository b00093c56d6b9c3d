"""The checks: a bound call goes in, and a result comes out."""

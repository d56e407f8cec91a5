"""Tests of xparray against the text of the array API standard, revision 2025.12. See docs/conformance.md."""

"""The shipped facts about every release that an answer may need, and resolving against them offline."""

"""The methods, one to a file. Each says which agents start, what each is given, and which answer counts."""

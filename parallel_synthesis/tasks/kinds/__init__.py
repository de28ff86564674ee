"""What benchmarks of one kind share: short answers, maths, multiple choice, code, and questions on paragraphs."""

"""The paper's model: a Transformer whose decoder also attends to KB triples."""

"""TF-IDF competes with a frozen sentence encoder, each with a linear classifier. It needs the `text` extra.

Usage: python text_encoders.py [FILE TEXT_COLUMN TARGET_COLUMN]. Without a file, the messages are generated.
"""

import sys

from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import compete_env as ce

TOPICS = {
    "food": "soup bread cheese pasta salad rice curry pie stew noodles pizza cake",
    "travel": "flight train ferry hotel taxi visa passport cruise tram hostel luggage airport",
    "health": "fever cough rash vaccine surgery migraine allergy fracture asthma infection flu sprain",
}
TEMPLATES = "I have a question about the %s", "Any advice on this %s?", "My %s was a surprise", "Help: %s!"

if len(sys.argv) > 1:
    path, text, target = sys.argv[1:]
    data = ce.load(path, text=text, target=target)
else:
    rows = [(text % word, topic) for topic in TOPICS for word in TOPICS[topic].split() for text in TEMPLATES]
    data = ce.Dataset(*zip(*rows), name="messages")

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
head = LogisticRegression(alpha=0.1, max_iter=1000)
tfidf = make_pipeline(TfidfVectorizer(), head)
firms = {"TF-IDF": tfidf, "encoder": ce.TransformedAgent(head, encoder.encode)}
result = ce.compete(data.with_test_sample(500), firms, rounds=min(data.n_train - 6, 1000), alpha=4, seed=0)
result.plot_shares().savefig("text_encoders.png")
print(result, "Saved text_encoders.png", sep="\n")

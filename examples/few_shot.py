"""Two language models compete, and use the prompts that they win as few-shot examples.

It needs the `text` extra, and downloads the model.
"""

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import compete_env as ce

tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")  # global, so that the seats share it


class FewShot:
    def __init__(self, shot_count):
        self.shot_count, self.shots = shot_count, []

    def learn(self, prompts, references):
        self.shots += [f"{prompt} {reference}. " for prompt, reference in zip(prompts, references)]

    def add_shots(self, prompt):
        shots = sorted(self.shots, key=lambda shot: len(set(shot.split()) & set(prompt.split())))
        return "".join(shots[-self.shot_count :]) + prompt

    def predict(self, prompts):
        inputs = tokenizer(list(map(self.add_shots, prompts)), return_tensors="pt", padding=True)
        return tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=6), skip_special_tokens=True)


teams = {"refund": "billing", "password": "security", "parcel": "shipping", "laptop": "hardware"}
topics = list(teams) * 15
prompts = [f"Ticket {index} is about a {topic}. Team:" for index, topic in enumerate(topics)]
data = ce.Dataset(prompts, [teams[topic] for topic in topics], task="generation", name="support tickets")
quality = ce.PerOutput(lambda prompt, reference, output: output.lower().strip(".") == reference)
price = ce.PerOutput(lambda prompt, reference, output: 0.01 * len(output))
firms = {"1-shot": FewShot(1), "3-shot": FewShot(3)}
result = ce.compete(data, firms, seed_size=1, quality=quality, price=price, record_predictions=True, seed=0)
result.plot_quality(window=10).savefig("few_shot.png")
print(result, result.predictions.tail(4), "Saved few_shot.png", sep="\n")

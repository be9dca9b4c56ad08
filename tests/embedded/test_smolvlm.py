"""`thinkrelay serve` with a real model that sees, asked through the official clients."""

import base64

import anthropic
import openai
import PIL.Image
import torch
import transformers

from support.processes import Processes, free_port
from support.vision import QUESTION, carried, chat_parts, data_url, quick_smolvlm

MOST = 12


def chat(url, image):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="-") as client:
        messages = [{"role": "user", "content": chat_parts(image)}]
        answer = client.chat.completions.create(model="m", messages=messages, temperature=0, max_tokens=MOST)
    return answer.choices[0].message.content, answer.usage.prompt_tokens


def responses(url, image):
    parts = [{"type": "input_image", "image_url": data_url(image)}, {"type": "input_text", "text": QUESTION}]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="-") as client:
        answer = client.responses.create(
            model="m", input=[{"role": "user", "content": parts}], temperature=0, max_output_tokens=MOST
        )
    return answer.output_text, answer.usage.input_tokens


def messages(url, image):
    source = {"type": "base64", "media_type": image.media_type, "data": base64.b64encode(image.data).decode()}
    parts = [{"type": "image", "source": source}, {"type": "text", "text": QUESTION}]
    with anthropic.Anthropic(base_url=url, api_key="-") as client:
        answer = client.messages.create(
            model="m",
            messages=[{"role": "user", "content": parts}],
            max_tokens=MOST,
            extra_body={"temperature": 0},
        )
    return answer.content[0].text, answer.usage.input_tokens


def test_red_or_blue_on_every_api_in_transformers_own_words(tmp_path):
    folder, port, expected = quick_smolvlm(tmp_path), free_port(), {}
    url, pictures = (
        f"http://127.0.0.1:{port}",
        {name: PIL.Image.new("RGB", (64, 48), name) for name in ("red", "blue")},
    )
    with Processes() as processes:
        processes.start(
            *("serve", "--model", folder, "--served-model-name", "m", "--port", port),
            *("--dtype=float32", "--device=cpu"),
        )
        processor = transformers.AutoProcessor.from_pretrained(folder)
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
        text = processor.apply_chat_template([turn], add_generation_prompt=True)
        for colour, picture in pictures.items():
            inputs = processor(text=text, images=[picture], return_tensors="pt")
            length = inputs["input_ids"].shape[1]
            written = model.generate(**inputs, max_new_tokens=MOST, do_sample=False)[0, length:]
            expected[colour] = processor.decode(written, skip_special_tokens=True).strip(), length
        processes.wait_until_ready(url, 120)
        for colour, picture in pictures.items():
            for ask in (chat, responses, messages):
                said, length = ask(url, carried(picture))
                assert colour in said.lower()
                assert (said.strip(), length) == expected[colour]

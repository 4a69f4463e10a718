"""model_sdks.py works|refused: uses the providers' own SDKs, set up by nothing but the variables."""

import sys

import anthropic
import openai
from google import genai
from google.genai import errors

HI = [{"role": "user", "content": "hi"}]
CHAT = {"model": "gpt-5-mini", "messages": HI}
RESPONSE = {"model": "gpt-5-mini", "input": "hi"}
MESSAGE = {"model": "claude-haiku-4-5", "messages": HI, "max_tokens": 300}
CONTENT = {"model": "gemini-2.5-flash-lite", "contents": "hi"}
gpt, claude, gemini = openai.OpenAI(), anthropic.Anthropic(), genai.Client()


def openai_works():
    assert gpt.chat.completions.create(**CHAT).choices[0].message.content == "hello"
    chunks = gpt.chat.completions.create(**CHAT, stream=True, n=2)
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["hello"]
    asked = {"stream_options": {"include_usage": True}, "max_completion_tokens": 70}
    *_, last = gpt.chat.completions.create(**CHAT, **asked, stream=True)
    assert last.usage.completion_tokens == 70
    assert gpt.responses.create(**RESPONSE).output_text == "hello"
    *_, last = gpt.responses.create(**RESPONSE, stream=True)
    assert last.response.output_text == "hello"
    vectors = gpt.embeddings.create(model="text-embedding-3-small", input="hi")
    assert vectors.data[0].embedding == [0.5]
    assert gpt.responses.input_tokens.count(**RESPONSE).input_tokens == 3
    assert gpt.models.list().data[0].id == "small"


def anthropic_works():
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    assert claude.messages.create(**MESSAGE, tools=tools).content[0].text == "hello"
    with claude.beta.messages.stream(**MESSAGE, betas=["a-beta"]) as stream:
        assert stream.get_final_text() == "hello"
    counted = claude.messages.count_tokens(model=MESSAGE["model"], messages=HI)
    assert counted.input_tokens == 3
    assert claude.models.list().data[0].id == "small"


def gemini_works():
    config = {"max_output_tokens": 90, "thinking_config": {"thinking_budget": 512}}
    assert gemini.models.generate_content(**CONTENT, config=config).text == "hello"
    chunks = gemini.models.generate_content_stream(**CONTENT)
    assert [chunk.text for chunk in chunks] == ["hel", "lo"]
    vectors = gemini.models.embed_content(model="gemini-embedding-001", contents="hi")
    assert vectors.embeddings[0].values == [0.5]
    assert gemini.models.count_tokens(**CONTENT).total_tokens == 3
    assert gemini.models.list()[0].name == "small"


def refused():
    try:
        gpt.chat.completions.create(**CHAT)
    except openai.APIStatusError as error:
        print("openai", error.status_code, error.code)
    try:
        claude.messages.create(**MESSAGE)
    except anthropic.APIStatusError as error:
        print("anthropic", error.status_code, error.body["error"]["code"])
    try:
        retries = {"http_options": {"retry_options": {"attempts": 3}}}
        gemini.models.generate_content(**CONTENT, config=retries)
    except errors.ClientError as error:
        print("gemini", error.code, error.details["error"]["details"][0]["reason"])


if sys.argv[1] == "works":
    openai_works()
    anthropic_works()
    gemini_works()
else:
    refused()

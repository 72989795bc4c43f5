from tests.integrations.clients.adapter import Adapter
from tests.support import bedrock

PAGE = {"type": "object", "properties": {"page": {"type": "integer"}}}
TOOLS = {"tools": [{"toolSpec": {"name": "search", "inputSchema": {"json": PAGE}}}]}


class BedrockServer(Adapter):
    model, provider = bedrock.MODEL, "aws.bedrock"
    changing_headers = ("authorization", "x-amz-date", "amz-sdk-invocation-id", "amz-sdk-request")
    overflow_message = "Input is too long for requested model."

    def reply(self, *, cut=False):
        return bedrock.reply(stop="max_tokens" if cut else "end_turn")

    def cached_reply(self):
        return bedrock.reply(usage=bedrock.usage(100, cacheReadInputTokens=900))

    def tool_reply(self):
        return bedrock.reply(bedrock.tool_use("search", page=1), stop="tool_use")

    def stream(self, *, cut=False):
        return bedrock.stream(stop="max_tokens" if cut else "end_turn")

    def stream_error(self):
        return bedrock.stream_error()

    def error(self, status, message="failed"):
        return bedrock.error(status, message)


class Converse(BedrockServer):
    name, library, modes = "bedrock.converse", "botocore", ("sync",)
    # botocore lists the features that were used in no fixed order.
    changing_headers = (*BedrockServer.changing_headers, "user-agent")

    def connect(self, server, *, is_async, retries, timeout):
        return bedrock.connect(server, retries=retries, timeout=timeout)

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def call(self, client, history, *, stream):
        converse = client.converse_stream if stream else client.converse
        return converse(modelId=self.model, messages=history, toolConfig=TOOLS)

    def events(self, result):
        return result["stream"]

    def close_stream(self, result):
        return result["stream"].close()

    def answer(self, result, output):
        message = result["output"]["message"]
        answer = {"toolUseId": message["content"][0]["toolUse"]["toolUseId"]}
        block = {"toolResult": {**answer, "content": [{"text": output}]}}
        return [message, {"role": "user", "content": [block]}]

    def plain(self, value):
        return value


ADAPTERS = [Converse()]

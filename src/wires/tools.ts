// What the gateway needs to know of tools in order to hold an answer and ask for it again.
import { JsonList, type JsonBody } from '../json/body.ts';
import { asObject, asText, objectsOf, parseObject, type JsonObject } from '../json/value.ts';

/** Tools that a provider runs itself, and that leave something behind: on an MCP server, or in a lasting container. */
const WITH_OUTSIDE_EFFECT = /mcp(?:_call|_tool_use)?$|code_(?:interpreter|execution)|^container/;

export function offersTools(body: JsonBody): boolean {
  return lists(body, 'tools') || lists(body, 'functions');
}

function lists(body: JsonBody, key: string): boolean {
  // A list that is too long to be read as a setting is not empty.
  const short = body.setting(key);
  return body.has(key) && (short === undefined || (Array.isArray(short) ? short.length > 0 : short !== null));
}

/** Whether an event begins a tool that must not run twice. */
export function hasOutsideEffect(event: JsonObject): boolean {
  const tool = asObject(event.item ?? event.content_block);
  const names = [
    tool?.type,
    tool?.type === 'server_tool_use' && tool.name,
    // A shell call is the client's to run, unless it names a container.
    asObject(tool?.environment)?.type,
    ...objectsOf(asObject(objectsOf(event.choices)[0]?.delta)?.executed_tools).map(({ type }) => type),
  ];
  return names.some((name) => typeof name === 'string' && WITH_OUTSIDE_EFFECT.test(name));
}

const TYPE = /"type"\s*:\s*"(\w+)"/g;

/** Whether a request lets the provider run such a tool. */
export function offersOutsideEffect(body: JsonBody): boolean {
  if (lists(body, 'mcp_servers')) return true;
  const tools = Buffer.concat(body.raw('tools') ?? []).toString('latin1');
  return tools.matchAll(TYPE).some(([, type = '']) => WITH_OUTSIDE_EFFECT.test(type));
}

const RESULT_TYPE = /_output$|tool_result$|^mcp_approval_response$/;

/** Whether the conversation's last turn is a tool's result, after which a model may have nothing to add. */
export function endsInToolResult(body: JsonBody, turnsKey: string): boolean {
  const last = JsonList.scan(body.raw(turnsKey) ?? [])?.last() ?? [];
  const turn = parseObject(Buffer.concat(last).toString()) ?? {};
  if (turn.role === 'tool' || turn.role === 'function') return true;
  return [turn, ...objectsOf(turn.content ?? turn.parts)].some(
    (part) => RESULT_TYPE.test(asText(part.type) ?? '') || Boolean(part.functionResponse ?? part.function_response),
  );
}

// What the gateway needs to know of tools in order to hold an answer and ask for it again.
import type { JsonBody } from '../json/body.ts';
import { asObject, objectsOf, type JsonObject } from '../json/value.ts';

/** Tools that a provider runs itself, and that leave something behind: on an MCP server, or in a lasting container. */
const WITH_OUTSIDE_EFFECT = /mcp(?:_call|_tool_use)?$|code_(?:interpreter|execution)|^container/;

export function offersTools(body: JsonBody): boolean {
  return ['tools', 'functions'].some((key) => {
    // A list that is too long to be read as a setting is not empty.
    const short = body.setting(key);
    return body.has(key) && (short === undefined || (Array.isArray(short) ? short.length > 0 : short !== null));
  });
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

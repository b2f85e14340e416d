// How each agent is installed, pointed at a base URL and read.
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { run } from '../support/tools.ts';
import { PROMPT } from './task.ts';
import { WIRES, type Shell, type Wire } from './wires.ts';

export interface Agent {
  name: string;
  package: string;
  program: string;
  wire: Wire;
  shell: Shell;
  /** It runs only when it is asked for by name. */
  isExtra?: boolean;
  /** `files` are relative to the scratch home. */
  setUp: (url: string) => { args: string[]; env: Record<string, string>; files?: Record<string, string> };
  /** Takes the JSON lines that it printed, and gives its last message and the errors that it showed. */
  read: (lines) => { text: string | undefined; errors: string[] };
}

const KEY = 'dummy-key';
const CACHE =
  process.env.STREAMWARD_AGENTS_CACHE ??
  join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'streamward', 'agents');

const codex: Agent = {
  name: 'codex',
  package: '@openai/codex',
  program: 'codex',
  wire: WIRES.responses,
  shell: { name: 'exec_command', input: (cmd) => ({ cmd, login: false }) },
  setUp: (url) => ({
    // Its sandbox does not start in many containers, and the only commands are the task's.
    args: ['exec', '--json', '--skip-git-repo-check', '--sandbox', 'danger-full-access', PROMPT],
    env: { STREAMWARD_KEY: KEY },
    files: {
      '.codex/config.toml': `
        model = "gpt-5.5"
        model_provider = "streamward"
        approval_policy = "never"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features = { plugins = false, apps = false, shell_snapshot = false }

        [model_providers.streamward]
        name = "Streamward"
        base_url = "${url}/v1"
        env_key = "STREAMWARD_KEY"
      `,
    },
  }),
  read: (lines) => ({
    text: lines.findLast(({ item }) => item?.type === 'agent_message')?.item.text,
    errors: lines.filter(({ type }) => type === 'error').map(({ message }) => message),
  }),
};

const claude: Agent = {
  name: 'claude',
  package: '@anthropic-ai/claude-code',
  program: 'claude',
  wire: WIRES.messages,
  shell: { name: 'Bash', input: (command) => ({ command }) },
  setUp: (url) => ({
    args: ['-p', PROMPT, '--output-format', 'stream-json', '--verbose', '--allowedTools', 'Bash(sh step.sh *)'],
    env: {
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: KEY,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
      DISABLE_AUTOUPDATER: '1',
      DISABLE_TELEMETRY: '1',
    },
  }),
  read: (lines) => ({
    text: lines.findLast(({ type }) => type === 'result')?.result,
    errors: lines.filter((line) => line.error || line.is_error).map((line) => line.error ?? line.result),
  }),
};

const openCode = (name: string, wire: Wire, npm: string, path: string, model: string): Agent => ({
  name,
  package: 'opencode-ai',
  program: 'opencode',
  wire,
  shell: { name: 'bash', input: (command) => ({ command, description: 'Step' }) },
  isExtra: wire !== WIRES.chat,
  setUp: (url) => ({
    // Without a title, it asks the model for one.
    args: ['run', '--pure', '--format', 'json', '--title', 'Steps', PROMPT],
    env: {
      OPENCODE_CONFIG_CONTENT: JSON.stringify({
        model: `streamward/${model}`,
        provider: { streamward: { npm, options: { baseURL: url + path, apiKey: KEY }, models: { [model]: {} } } },
        share: 'disabled',
      }),
      OPENCODE_DISABLE_AUTOUPDATE: '1',
      OPENCODE_DISABLE_DEFAULT_PLUGINS: '1',
      OPENCODE_DISABLE_LSP_DOWNLOAD: '1',
      OPENCODE_DISABLE_MODELS_FETCH: '1',
      // In a new home it would install its package for plugins.
      npm_config_offline: 'true',
    },
  }),
  read: (lines) => ({
    text: lines.findLast(({ type }) => type === 'text')?.part.text,
    errors: lines.filter(({ type }) => type === 'error').map(({ error }) => error.data?.message ?? error.name),
  }),
});

const gemini: Agent = {
  name: 'gemini',
  package: '@google/gemini-cli',
  program: 'gemini',
  wire: WIRES.gemini,
  shell: { name: 'run_shell_command', input: (command) => ({ command }) },
  setUp: (url) => ({
    // Without a model, it asks another model to choose one.
    args: ['-p', PROMPT, '-m', 'gemini-2.5-pro', '-o', 'stream-json', '--skip-trust', '--approval-mode', 'yolo'],
    env: { GOOGLE_GEMINI_BASE_URL: url, GEMINI_API_KEY: KEY, GEMINI_CLI_NO_RELAUNCH: '1' },
    files: {
      '.gemini/settings.json': JSON.stringify({
        general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
        privacy: { usageStatisticsEnabled: false },
        security: { auth: { selectedType: 'gemini-api-key' } },
        telemetry: { enabled: false },
      }),
    },
  }),
  read: (lines) => ({
    text: lines
      .slice(lines.findLastIndex(({ type }) => type === 'tool_result') + 1)
      .filter(({ role }) => role === 'assistant')
      .map(({ content }) => content)
      .join(''),
    errors: lines.filter((line) => line.type === 'error' || line.error).map((line) => (line.error ?? line).message),
  }),
};

export const AGENTS = [
  codex,
  claude,
  openCode('opencode', WIRES.chat, '@ai-sdk/openai-compatible', '/v1', 'scripted'),
  gemini,
  openCode('opencode-responses', WIRES.responses, '@ai-sdk/openai', '/v1', 'gpt-5.5'),
  openCode('opencode-messages', WIRES.messages, '@ai-sdk/anthropic', '/v1', 'claude-sonnet-4-5'),
  openCode('opencode-gemini', WIRES.gemini, '@ai-sdk/google', '/v1beta', 'gemini-2.5-pro'),
];

export async function install() {
  await mkdir(CACHE, { recursive: true });
  // These two put their program in place with an install script.
  const allowScripts = { [claude.package]: true, 'opencode-ai': true };
  const dependencies = Object.fromEntries(AGENTS.map((agent) => [agent.package, 'latest']));
  await writeFile(join(CACHE, 'package.json'), JSON.stringify({ private: true, dependencies, allowScripts }));
  await run('npm', ['update', '--prefix', CACHE, '--no-audit', '--no-fund'], { cwd: CACHE });
}

export const programOf = (agent: Agent) => join(CACHE, 'node_modules', '.bin', agent.program);

export async function versionOf(agent: Agent): Promise<string> {
  return JSON.parse(await readFile(join(CACHE, 'node_modules', agent.package, 'package.json'), 'utf8')).version;
}

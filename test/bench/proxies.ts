// Each proxy under test as one worker process, pinned to a core of its own.
import { mkdir, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { once } from 'node:events';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort, program, ROOT, run, startProgram } from '../support/tools.ts';

const PROXY_CORE = String(availableParallelism() - 1);
const PEERS = process.env.STREAMWARD_BENCH_PEERS ?? join(tmpdir(), 'streamward-peers');
const PEER_PACKAGES = {
  '@fastify/http-proxy': '11.7.2',
  '@hono/node-server': '1.14.1',
  '@portkey-ai/gateway': '1.15.2',
  fastify: '5.12.13',
};

/** Leaves the last core to the proxy. */
export async function pinLoadGenerator() {
  if (PROXY_CORE === '0') throw new Error('The benchmark needs two cores.');
  await run(program('taskset'), ['-a', '-p', '-c', `0-${Number(PROXY_CORE) - 1}`, String(process.pid)]);
}

export async function installPeers() {
  await mkdir(PEERS, { recursive: true });
  const overrides = { '@hono/node-server': PEER_PACKAGES['@hono/node-server'] };
  await writeFile(join(PEERS, 'package.json'), JSON.stringify({ dependencies: PEER_PACKAGES, overrides }));
  await run('npm', ['install', '--ignore-scripts'], { cwd: PEERS });
}

export async function versions() {
  const nginx = (await run(program('nginx'), ['-v'])).stderr.trim().split('/').at(-1);
  return { node: process.versions.node, nginx, ...PEER_PACKAGES };
}

const nginxConfig = (folder, port, { origin, caFile }, tuning, tls) => `
  daemon off; master_process off; pid ${folder}/nginx.pid; error_log stderr error; worker_rlimit_nofile 19000;
  events { worker_connections 18000; }
  http {
    access_log off;
    ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${folder}/${kind};`).join(' ')}
    upstream model { server ${new URL(origin).host}; keepalive 512; keepalive_requests 1000000; }
    server {
      listen 127.0.0.1:${port} backlog=4096 ${tls ? `ssl; ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key}` : ''};
      keepalive_requests 1000000;
      client_max_body_size 64m;
      location / {
        proxy_pass ${new URL(origin).protocol}//model;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_buffering off;
        proxy_request_buffering off;
        proxy_read_timeout 600s;
        ${tuning}
        ${caFile ? `proxy_ssl_verify on; proxy_ssl_name localhost; proxy_ssl_trusted_certificate ${caFile};` : ''}
      }
    }
  }`;

/** By default nginx moves 4 KiB of an answer at a time. */
const AS_NODE_READS = 'proxy_buffer_size 64k; proxy_buffers 4 64k; client_body_buffer_size 64k;';

const fastifyProxy = (port, origin) => `
  const app = require('fastify')({ bodyLimit: 64 << 20 });
  app.register(require('@fastify/http-proxy'), { upstream: '${origin}', undici: { connections: null, bodyTimeout: 0 } });
  app.listen({ host: '127.0.0.1', port: ${port}, backlog: 4096 });`;

/** The least that Node's HTTP server and undici can do: it reads nothing, checks nothing and logs nothing. */
const bareRelay = (port, origin) => `
  const pool = new (require('undici').Pool)('${origin}', { bodyTimeout: 0, headersTimeout: 0 });
  require('node:http').createServer({ keepAliveTimeout: 600000 }, (request, response) => {
    const chunks = [];
    let pending = '';
    const flush = () => { if (pending) response.write(pending, 'latin1'); pending = ''; };
    request.on('data', (chunk) => chunks.push(chunk)).on('end', () => {
      const { 'content-length': length, 'x-stream': recording } = request.headers;
      const headers = { 'content-type': 'application/json', 'content-length': length, 'x-stream': recording };
      pool.dispatch({ path: request.url, method: 'POST', headers, body: chunks.length === 1 ? chunks[0] : chunks.values() }, {
        onRequestStart() {},
        onResponseStart(_, status, { connection, 'keep-alive': _keep, ...kept }) { response.writeHead(status, kept); },
        onResponseData(_, chunk) { if (!pending) process.nextTick(flush); pending += chunk.toString('latin1'); },
        onResponseEnd() { response.end(pending, 'latin1'); pending = ''; },
        onResponseError() { response.destroy(); },
      });
    });
  }).listen({ host: '127.0.0.1', port: ${port}, backlog: 4096 });`;

/** Portkey has no setting for its address, and would listen on every interface. */
const LOOPBACK_ONLY = `
  const { Server } = require('node:net');
  const listen = Server.prototype.listen;
  Server.prototype.listen = function (port, ...rest) {
    return listen.call(this, port, '127.0.0.1', 4096, rest.find((argument) => typeof argument === 'function'));
  };`;

/** Streamward sets this itself. Without it, a peer would lose its compiled code while it waits for its turn. */
const NODE = [process.execPath, '--memory-reducer-delay-ms=60000'];

const COMMANDS = {
  async streamward(folder, port, { origin, caFile }, { env, ...config }, root = ROOT) {
    const file = join(folder, 'streamward.yaml');
    const admin = `127.0.0.1:${await freePort()}`;
    await writeFile(
      file,
      JSON.stringify({ listen: `127.0.0.1:${port}`, admin, upstreams: [{ url: origin }], ...config }),
    );
    const profile = process.env.STREAMWARD_BENCH_NODE_FLAGS?.split(' ') ?? [];
    const command = [process.execPath, ...profile, join(root, 'dist/main.js'), '--config', file];
    return { command, env: { ...env, NODE_EXTRA_CA_CERTS: caFile }, adminUrl: `http://${admin}` };
  },
  /** Another built checkout of Streamward, to compare a change with. */
  other: (...given) => COMMANDS.streamward(...given, process.env.STREAMWARD_BENCH_OTHER),
  'nginx-64k': (folder, port, upstream) => COMMANDS.nginx(folder, port, upstream, { tuning: AS_NODE_READS }),
  async nginx(folder, port, upstream, { tuning = '', tls }) {
    await writeFile(join(folder, 'nginx.conf'), nginxConfig(folder, port, upstream, tuning, tls));
    return { command: [program('nginx'), '-e', 'stderr', '-c', join(folder, 'nginx.conf')] };
  },
  async fastify(_folder, port, { origin }) {
    return { command: [...NODE, '-e', fastifyProxy(port, origin)], cwd: PEERS };
  },
  async bare(_folder, port, { origin }) {
    return { command: [...NODE, '-e', bareRelay(port, origin)], cwd: ROOT };
  },
  async portkey(folder, port, { origin }) {
    const preload = join(folder, 'loopback.cjs');
    await writeFile(preload, LOOPBACK_ONLY);
    const server = join(PEERS, 'node_modules/@portkey-ai/gateway/build/start-server.js');
    return {
      command: [...NODE, '-r', preload, server, `--port=${port}`, '--headless'],
      env: { TRUSTED_CUSTOM_HOSTS: '127.0.0.1', NODE_ENV: 'production' },
      headers: { 'x-portkey-provider': 'openai', 'x-portkey-custom-host': `${origin}/v1` },
    };
  },
};

export async function startProxy(name, upstream, config = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'streamward-bench-'));
  const port = await freePort();
  const { command, env, cwd, headers = {}, adminUrl } = await COMMANDS[name](folder, port, upstream, config);
  const isListening = async () => {
    const socket = connect(port, '127.0.0.1');
    await once(socket, 'connect');
    return socket.destroy();
  };
  // Records go down a pipe, as they do under a container runtime, to a reader that throws them away.
  const pinned = [
    '-c',
    'exec "$@" > >(exec taskset -c 0 cat >/dev/null)',
    '-',
    program('taskset'),
    '-c',
    PROXY_CORE,
    ...command,
  ];
  const started = await startProgram('bash', pinned, isListening, { cwd, env: { PATH: process.env.PATH, ...env } });
  const { pid } = started.child;
  process.setMaxListeners(0).once('exit', () => started.child.kill('SIGKILL'));
  return {
    name,
    pid,
    url: `${config.tls ? 'https' : 'http'}://127.0.0.1:${port}`,
    ca: config.tls && (await readFile(config.tls.cert)),
    adminUrl,
    headers,
    /** User and system time of every thread, in microseconds. */
    async cpu() {
      const threads = await readdir(`/proc/${pid}/task`);
      const stats = await Promise.all(
        threads.map((thread) => readFile(`/proc/${pid}/task/${thread}/schedstat`, 'utf8')),
      );
      return stats.reduce((sum, stat) => sum + Number.parseInt(stat) / 1000, 0);
    },
    /** Resident bytes. */
    memory: async () => 1024 * Number(/VmRSS:\s+(\d+)/.exec(await readFile(`/proc/${pid}/status`, 'utf8'))[1]),
    async stop() {
      const kill = setTimeout(() => started.child.kill('SIGKILL'), 5000);
      await started.stop();
      clearTimeout(kill);
      await rm(folder, { recursive: true, force: true });
    },
  };
}

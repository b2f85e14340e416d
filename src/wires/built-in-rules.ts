// What providers' errors mean, whatever their status says. The first match wins. Errors quote prompts and model
// names, so a row that rests matches only a code or a message's opening words.
import type { Rule } from '../core/rules.ts';
import { FINISH_REASONS } from './finish-reasons.ts';

/** Errors that have the code or the words of an empty account, and are not one. */
const NOT_THE_ACCOUNT: Rule[] = [
  // Qwen's throttle, a one-api relay's busy channel, and an aggregator's own limit.
  {
    name: 'rate_limit',
    status: ['429'],
    message: [
      'allocated quota exceeded*',
      '*error-code#token-limit*',
      '当前分组上游负载已饱和*',
      'provider returned error*',
      'error from provider*',
    ],
    action: 'retry',
  },
  // OpenRouter, OpenAI, Groq, Anthropic, LiteLLM and new-api: a smaller request, or another user's, would be served.
  {
    name: 'over_allowance',
    message: [
      'this request requires more credits*',
      'more credits are required*',
      'prompt tokens limit exceeded*',
      'request too large for*',
      'extra usage is required*',
      'exceededbudget: end user*',
      '预扣费额度失败*',
    ],
    action: 'failover',
  },
  { name: 'over_allowance', status: ['413'], code: ['rate_limit*'], action: 'failover' },
  {
    name: 'over_allowance',
    code: ['openrouter_in_flight_budget', 'pre_consume_token_quota_failed', 'servicequotaexceededexception'],
    action: 'failover',
  },
  // Any client can cause these with a made-up name, and relays give them a 503.
  {
    name: 'no_such_model',
    code: [
      'model_not_found',
      'model_not_supported',
      'model_not_available',
      'model_decommissioned',
      'invalid_model',
      'deploymentnotfound',
      'modelnotfound',
      // Zhipu, Cloudflare and iFlytek.
      '1211',
      '1311',
      '3042',
      '5007',
      '11200',
    ],
    action: 'failover',
  },
  {
    name: 'no_such_model',
    message: [
      '* is not a valid model id*',
      '*invalid model name passed in*',
      '*无可用渠道*',
      'no available channel*',
      'no endpoints found*',
      'no such model*',
      'no models loaded*',
      'failed to load model*',
      'model not exist*',
      'model *not found*',
      'model id *has no provider supported*',
      'invocation of model id *',
      'the provided model identifier is invalid*',
    ],
    action: 'failover',
  },
  {
    name: 'relayed_failure',
    status: ['400', '401', '402', '403', '404', '424'],
    message: ['provider returned error*', 'error from provider*'],
    action: 'failover',
  },
];

const ACCOUNT_IS_OUT: Rule[] = [
  {
    name: 'no_credit',
    code: [
      // OpenAI.
      'insufficient_quota',
      'credit_balance_exhausted',
      'billing_hard_limit_reached',
      'billing_not_active',
      'organization_usage_limit_exceeded',
      '*_spend_limit_exceeded',
      // Anthropic, and Google.
      '*_spend_limit_reached',
      'billing_error',
      'billing_disabled',
      // Qwen, Moonshot, Baidu and Tencent.
      'arrearage',
      '*paidbilloverdue',
      'exceeded_current_quota_error',
      'account_overdue',
      'failedoperation.*resourcepackexhausted',
      'failedoperation.servicestop*',
      // MiniMax, and Zhipu.
      'insufficient_balance*',
      '1008',
      '1113',
      '1309',
      // xAI, Groq, Together and relays.
      'personal-team-blocked:spending-limit',
      'blocked_api_access',
      'credit_limit',
      'openrouter_key_limit',
      'insufficient_user_quota',
      'budget_exceeded',
      'creditserror',
    ],
    only: 'our key',
    action: 'rest',
  },
  {
    name: 'no_credit',
    message: [
      'your credit balance is too low*',
      'you have reached your specified*usage limits*',
      'your prepayment credits are depleted*',
      'your project has exceeded its monthly spending cap*',
      'your billing account has exceeded its monthly spending cap*',
      'your team *has either used all available credits*',
      'you have run out of credits*',
      'access denied, please make sure your account is in good standing*',
      'insufficient balance*',
      'insufficient credits*',
      'key limit exceeded*',
      'budget has been exceeded*',
      '余额不足*',
    ],
    only: 'our key',
    action: 'rest',
  },
  {
    name: 'key_disabled',
    code: [
      'invalid_api_key',
      'invalidapikey',
      'api_key_invalid',
      'deactivated_workspace',
      'account_deactivated',
      'access_terminated',
      'organization_on_hold',
      'organization_restricted',
      'consumer_suspended',
      'service_disabled',
      // Tencent, MiniMax, Zhipu and Cloudflare.
      'authfailure.*',
      'failedoperation.servicenotactivated',
      '1004',
      '2049',
      '1110',
      '1111',
      '1112',
      '1121',
      '3023',
    ],
    only: 'our key',
    action: 'rest',
  },
  {
    name: 'key_disabled',
    message: [
      'this organization has been disabled*',
      'incorrect api key provided*',
      'invalid x-api-key*',
      'api key not valid*',
      'api key expired*',
      'your api key was reported as leaked*',
      'the security token included in the request is invalid*',
      'access token invalid*',
      'access token expired*',
    ],
    only: 'our key',
    action: 'rest',
  },
  {
    name: 'quota_used',
    code: [
      'usage_limit_reached',
      '*usagelimiterror',
      'monthlylimiterror',
      'accountquotaexceeded',
      // Zhipu, MiniMax and Cloudflare.
      '1304',
      '1308',
      '1310',
      '2056',
      '3036',
    ],
    only: 'our key',
    action: 'rest',
  },
  {
    name: 'quota_used',
    message: [
      'usage limit reached*',
      "you've reached your *usage limit*",
      'weekly/monthly limit exhausted*',
      'too many tokens per day*',
      'you are using a trial key, which is limited to * api calls / month*',
      'rate limit exceeded: free-models-per-day*',
      'free allocated quota exceeded*',
      'open api daily request limit reached*',
      'open api total request limit reached*',
    ],
    only: 'our key',
    action: 'rest',
  },
];

/** Faults of one request that arrive under a 5xx, a 403 or a 200. */
const THE_REQUEST: Rule[] = [
  {
    name: 'moderation',
    code: [
      'data_inspection_failed',
      'datainspectionfailed',
      'content_filter',
      '*policy_violation',
      'responsibleaipolicyviolation',
      'invalid_prompt',
      'bio_policy',
      'cyber_policy',
      'moderation_blocked',
      'prompt_blocked',
      'sensitive_words_detected',
      '*sensitivecontentdetected*',
      'operationdenied.*illegaldetected',
      // Zhipu, MiniMax and iFlytek.
      '1301',
      '1026',
      '1027',
      '10013',
      '10014',
      '10019',
    ],
    action: 'pass',
  },
  {
    name: 'moderation',
    message: [
      '*put new_sensitive*',
      '*data may contain inappropriate content*',
      '*blocked by content filtering policy*',
      '* requires moderation on *',
      'content exists risk*',
      'content violates usage guidelines*',
    ],
    action: 'pass',
  },
  {
    name: 'context_overflow',
    code: [
      'context_length_exceeded',
      'exceed_context_size_error',
      'characters_too_long',
      'tokens_too_long',
      // Zhipu, iFlytek and Baidu.
      '1261',
      '10907',
      '336103',
    ],
    action: 'pass',
  },
  {
    name: 'context_overflow',
    message: [
      '*prompt is too long*',
      '*prompt too long*',
      '*input is too long*',
      '*maximum context length*',
      '*maximum prompt length*',
      '*maximum allowed *length*',
      '*larger than the max context size*',
      'too many tokens: *',
      '*exceeds the context window*',
      '*exceeds the available context size*',
      '*context window exceed*',
      '*context length exceeded*',
      '* than the *context length*',
      '*token count*exceeds*',
      '*exceeded model token limit*',
      '*range of input length should be*',
      '*reduce the length of the messages*',
    ],
    action: 'pass',
  },
  {
    name: 'bad_request',
    code: [
      'unknown_parameter',
      'unsupported_parameter',
      'invalid_image*',
      'failed_to_download_image',
      // new-api, TGI, MiniMax and Baidu.
      'invalid_request',
      'convert_request_failed',
      'bad_request_body',
      'count_token_failed',
      'validation',
      '2013',
      '336001',
      '336002',
      '336003',
    ],
    action: 'pass',
  },
];

/** Faults of an upstream that its status does not show. */
const THE_UPSTREAM: Rule[] = [
  {
    name: 'relayed_failure',
    status: ['400', '404', '424'],
    message: ['*upstream request failed*', '*upstream error*', '*upstream service*unavailable*'],
    action: 'failover',
  },
  {
    name: 'relayed_failure',
    status: ['4xx'],
    code: ['upstream_error', 'bad_response_status_code', 'do_request_failed', 'get_channel_failed', 'channel:*'],
    action: 'failover',
  },
  { name: 'region', message: ['user location is not supported*'], action: 'failover' },
  { name: 'region', code: ['unsupported_country_region_territory'], action: 'failover' },
  // NVIDIA, TGI and LM Studio.
  {
    name: 'model_down',
    message: [
      'function id *degraded function cannot be invoked*',
      'request failed during generation*',
      'the model has crashed*',
      'model is unloaded*',
      'model reloaded*',
    ],
    action: 'retry',
  },
  { name: 'model_down', code: ['modelerrorexception', 'modelstreamerrorexception'], action: 'retry' },
  // Ollama's 500, which one prompt can cause every time.
  { name: 'bad_generation', message: ['error parsing tool call*'], action: 'failover' },
  // LM Studio's 200.
  { name: 'not_implemented', message: ['unexpected endpoint or method*'], action: 'failover' },
  // iFlow's and Groq's own statuses. Cohere's 498 is a refusal.
  { name: 'overloaded', status: ['449'], action: 'retry' },
  { name: 'overloaded', status: ['498'], message: ['*capacity*'], action: 'retry' },
];

const BY_STATUS: Rule[] = [
  { name: 'not_implemented', status: ['501'], action: 'failover' },
  { name: 'server_error', status: ['5xx', '408'], action: 'retry' },
  // Relays give these for one channel or one model, so they do not rest a whole account.
  { name: 'key_refused', status: ['401', '402'], only: 'our key', action: 'retry' },
  // A firewall may object to one client's prompt, and a 404 to one client's path.
  { name: 'refused', status: ['403'], only: 'our key', action: 'failover' },
  { name: 'refused', status: ['403', '404'], only: 'page', action: 'failover' },
  { name: 'bad_request', status: ['3xx', '4xx'], action: 'pass' },
];

export const BUILT_IN_RULES: readonly Rule[] = [
  ...NOT_THE_ACCOUNT,
  ...ACCOUNT_IS_OUT,
  // Ahead of the request's faults, since a limit on tokens may be worded like an overflow.
  { name: 'rate_limit', status: ['429'], action: 'retry' },
  ...THE_REQUEST,
  ...THE_UPSTREAM,
  { name: 'failed_finish', finishReason: FINISH_REASONS.broken, action: 'retry' },
  ...BY_STATUS,
];

"""The words by which people name columns. Each is a pattern for `ColumnSample.called`."""

ID = r"\w*id|uuid|key|ref|reference|number|num|no"
EVENT = r"transaction\w*|trans|tx|txn|payment|order|event"
TIME = r"\w*time\w*|\w*date|dt|ts|at|created|epoch|seconds?|hours?|days?|step"
ZONE = r"time ?zone|tz|zone|offset"
AMOUNT = r"\w*amount|amt|gross|betrag|montant|importe"
MONEY = r"total|price|value|sum|cost"
LABEL = r"\w*fraud\w*|chargeback|label|target|class|laundering|betrug"
PERSON = r"(customer|client|user|account|payer|buyer|shopper|member)(id)?"
PERSON += r"|cust|acct|sender|orig|from|kunde\w*|auftragskonto"
PAYEE = r"merchant\w*|terminal|store|shop|seller|vendor|payee|recipient|receiver|beneficiary|dest\w*|to"
PAYEE += r"|counterparty|beg(ü|ue)nstigter|empf(ä|ae)nger"
CARD = r"card|cc|pan|instrument|payment method"
SHARED = r"terminal|merchant|device|ip|email|phone|address|store|shop|seller|payee|recipient|dest|iban"
CODE = r"code|mcc|type|category|zip|postcode|country|region|channel|currency|bin"
SECRET = r"(card|cc|account|acct) ?(number|num|no)|credit ?card|pan|iban|ssn|phone"
NEVER_KEPT = (
    r"cvv|cvc|pin|password|(first|last|full|given|family|sur) ?name"
    r"|((card ?)?holder|customer|client|payer|buyer|billing|shipping|account) ?name"
)
OWN_NAME = r"^(first|last|cardholder)$|(f|l|vor|nach)?name|zahlungspflichtiger"
THING = (
    r"merchant|store|shop|seller|vendor|company|bank|issuer|brand|product|item|plan|category|currency"
    r"|city|state|country|region|browser|device|os|app|host|domain|channel|event|method|campaign"
)
"""What has a name and is no person."""
PHONE = r"mobile|cell|tel|telephone|msisdn"
DEVICE = r"device\w*|fingerprint|fp|udid|imei|handset|machine|cookie"
IP = r"ip|ipv|ipaddr\w*|remote addr"
ADDRESS = r"\w*address|addr|ship\w*|delivery|street"
CONTACT = r"e?mail|phone|mobile|msisdn"
MERCHANT = r"merchant\w*|terminal|store|shop|seller|vendor|payee|recipient|beneficiary|dest"
BIN = r"bin|iin"
COUNTRY = r"country|geo|nation"
BEGINNING = r"sign ?up|signed|regist\w+|open\w*|join\w*|since|dob|birth\w*|(account|user|customer) created"
LATITUDE, LONGITUDE = r"lat|latitude", r"lon|lng|long|longitude"
BALANCE = r"\w*balance|bal|limit"
AFTERWARDS = (
    r"new\w*|after|post|closing|ending|settle\w*|refund\w*|updated|closed|report\w*|dispute\w*|chargeback"
)
OUTCOME = (
    r"refund\w*|settle\w*|dispute\w*|chargeback\w*|revers\w+|cancel\w*|status|outcome|captured|fees?|net"
    r"|errors?|declin\w+|approved|decision|result|response|review\w*|flagged"
    r"|(new|closing|ending) ?balance|balance after"
)
"""What is known only once a payment has been decided, unless the name also says that it is EARLIER."""
EARLIER = (
    r"prior|prev\w*|past|last|hist\w*|count|num|n|rate|ratio|\w*days?|d|avs|cvv|cvc|ds|secure|shipping|delivery"
    r"|marital|employment|housing|account|customer|user|member\w*|kyc|loyalty|verification"
)

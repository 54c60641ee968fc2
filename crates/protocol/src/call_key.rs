//! Every call between nodes: its key, and the feature level whose release first answered it.
//!
//! A call needs only the node that is called to support that level. Whether the cluster is
//! at it is for the caller to check, if the call would store something new.

use crate::FeatureLevel;

macro_rules! call_keys {
    ($($name:ident = $key:literal, level $level:literal;)*) => {
        /// Two calls with one key do not compile. A key is never given to another call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(i16)]
        #[non_exhaustive]
        pub enum CallKey {
            $($name = $key,)*
        }

        impl CallKey {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// A node that does not support this level closes the connection on the call.
            pub const fn level(self) -> FeatureLevel {
                match self {
                    $(Self::$name => FeatureLevel($level),)*
                }
            }

            pub const fn of(key: i16) -> Option<Self> {
                match key {
                    $($key => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

call_keys! {
    // To any node.
    Hello = 10_000, level 0;

    // To a broker, from a node or a command.
    ReadBatches = 10_001, level 0;
    ReadStartState = 10_002, level 0;
    CleanedUntil = 10_003, level 0;
    Inspect = 10_004, level 0;
    TakeSurvey = 10_005, level 0;
    ReadHistory = 10_006, level 0;
    ReadStartWithTransactions = 10_007, level 1;
    ReadLeaderEpochs = 10_008, level 1;
    FindLosses = 10_010, level 1;
    GiveUp = 10_011, level 1;
    ListHoldings = 10_012, level 1;
    ListSetAside = 10_020, level 1;
    DescribeCondition = 10_030, level 1;
    InspectTransactions = 10_040, level 1;
    SurveyTransactions = 10_041, level 1;
    FindOwners = 10_042, level 1;
    AbortHanging = 10_043, level 1;
    DescribeUpgrade = 10_050, level 1;
    CheckAccess = 10_060, level 1;
    Relay = 10_090, level 1;
    DescribeGroup = 10_390, level 1;
    InspectGroups = 10_391, level 1;
    DescribeLinks = 10_430, level 1;
    CreateLink = 10_431, level 1;
    ChangeLink = 10_432, level 1;
    PromoteTopics = 10_433, level 1;
    CheckSource = 10_434, level 1;
    InspectLinks = 10_435, level 1;
    FinishOffsets = 10_436, level 1;

    // To a broker, from a node that serves the console.
    InspectLogs = 10_410, level 1;
    ReadRecords = 10_411, level 1;
    ListOpenTransactions = 10_412, level 1;

    // To the active controller, from a broker.
    Register = 10_100, level 0;
    Heartbeat = 10_101, level 0;
    FetchMetadata = 10_102, level 0;
    AlterPartitions = 10_103, level 0;
    AllocateProducerIds = 10_104, level 0;
    CreateTopics = 10_105, level 0;
    DeleteTopics = 10_106, level 0;
    AlterConfigs = 10_107, level 0;
    DescribeQuorum = 10_108, level 0;
    ElectLeaders = 10_109, level 0;
    CreatePartitions = 10_110, level 0;
    Reassign = 10_111, level 0;
    UnregisterBrokers = 10_112, level 0;
    ConfirmVersion = 10_113, level 0;
    SurveyQuorum = 10_114, level 0;
    ClaimChange = 10_160, level 1;
    RaiseLevel = 10_161, level 1;
    Pulse = 10_165, level 1;
    ActFor = 10_170, level 1;
    AlterAcls = 10_171, level 1;
    AlterScramUsers = 10_180, level 1;
    AlterQuotas = 10_190, level 1;
    RecordEvent = 10_400, level 1;
    AlterLinks = 10_440, level 1;
    FollowSource = 10_441, level 1;
    AlterSettings = 10_320, level 1;

    // For balancing and decommissioning.
    GiveOrder = 10_340, level 1;
    SurveyBrokers = 10_341, level 1;
    InspectUsage = 10_342, level 1;
    DescribeMoves = 10_350, level 1;
    OrderMoves = 10_351, level 1;
    ReportUsage = 10_352, level 1;

    // For changing the controllers, and for recovering from their loss.
    ListControllers = 10_360, level 1;
    TakeInventory = 10_361, level 1;
    DescribeControllers = 10_370, level 1;
    ChangeControllers = 10_371, level 1;
    ReadCommitted = 10_372, level 1;
    FindControllers = 10_380, level 1;
    Invite = 10_381, level 1;

    // Between controllers.
    Discover = 10_200, level 0;
    Append = 10_201, level 0;
    RequestVote = 10_202, level 0;
    InstallSnapshot = 10_203, level 0;
    TransferLeader = 10_204, level 0;
    Suspect = 10_205, level 0;
}
